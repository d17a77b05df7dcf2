//! Searches every order of events for the real attester and two real verifier sessions.
//!
//! The network is the set of all datagrams ever sent. Any of them can reach any party, at any time,
//! any number of times or never, which covers loss, delay, duplication, reordering and reflection.
//! A delivery that changes nobody's state only adds to that set, so all of those are made at once,
//! and the search branches on the rest.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use hydra_manifest::Profile;
use hydra_protocol::{DeviceKey, Hello, Keys, Report, Request, Sealed, Welcome};
use hydra_verifier_core::{Answer, Device, Platform, Query, Session, Verdict, select};

type Datagram = Rc<[u8]>;

/// An event that disturbs the protocol. Each happens at most once in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Upset {
    Infection,
    Reboot,
    /// More time passes than a request stays fresh for.
    Pause,
    /// Other verifiers leave room for just one more request in the device's memory.
    Crowd,
}

/// A deliberately broken assumption of the protocol, to show that the search finds the harm.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    RepeatedNonces,
    RepeatedBootId,
}

#[derive(Clone, Copy)]
struct Bounds {
    profile: Profile,
    upsets: usize,
    /// The welcomes and refusals that the two sessions may act on, together.
    steps: usize,
    flaw: Option<Flaw>,
}

#[derive(Clone, Hash)]
struct Verifier {
    /// A session cannot be copied, so it is run again from the datagrams that changed it.
    taken: Vec<Datagram>,
    /// The reports that were made before this verifier started.
    older: BTreeSet<Datagram>,
}

#[derive(Clone)]
struct World {
    device: Rc<hydra_sim::Device>,
    now_ns: u64,
    infected: bool,
    network: BTreeSet<Datagram>,
    /// Each request that the device has acted on.
    served: BTreeSet<Datagram>,
    /// Each report, and whether memory was infected when it was made.
    reports: BTreeMap<Datagram, bool>,
    verifiers: Vec<Verifier>,
    upsets: BTreeSet<Upset>,
    story: Vec<String>,
}

struct Search {
    bounds: Bounds,
    enrolled: Device,
    query: Query,
    first_boot: Rc<hydra_sim::Device>,
    seen: HashSet<u64>,
    /// The situations that some run reached, so that a search which explores nothing cannot pass.
    reached: BTreeSet<&'static str>,
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Search {
    fn run(bounds: Bounds) -> Result<Self, String> {
        let key = DeviceKey::new([4; 32]);
        let reference = Arc::new(hydra_sim::example_reference(1));
        let query = Query::new(select::regions(&reference, None, Some("config")).unwrap());
        let device =
            hydra_sim::Device::new(key.clone(), reference.clone(), bounds.profile, [5; 16]);
        let device = Rc::new(device);
        let address = "unused".parse().unwrap();
        let keys = Keys::new(&key);
        let enrolled = Device { address, platform: Platform::Simulator, keys, reference };
        let first_boot = device.clone();
        let seen = HashSet::new();
        let mut search =
            Self { bounds, enrolled, query, first_boot, seen, reached: BTreeSet::new() };
        let mut worlds = vec![World {
            device,
            now_ns: 1,
            infected: false,
            network: BTreeSet::new(),
            served: BTreeSet::new(),
            reports: BTreeMap::new(),
            verifiers: Vec::new(),
            upsets: BTreeSet::new(),
            story: Vec::new(),
        }];
        while let Some(world) = worlds.pop() {
            let story = world.story.join(", ");
            let next = search.successors(world);
            worlds.extend(next.map_err(|broken| format!("{broken}, after: {story}"))?);
        }
        Ok(search)
    }

    fn session(&self, number: usize, verifier: &Verifier) -> Session<'_> {
        let mut nonce =
            [if self.bounds.flaw == Some(Flaw::RepeatedNonces) { 0 } else { number as u8 }; 16];
        let mut session = Session::new(&self.enrolled.keys, self.query, move || {
            nonce[0] += 1;
            nonce
        });
        verifier.taken.iter().for_each(|datagram| _ = session.receive(datagram));
        session
    }

    fn successors(&mut self, mut world: World) -> Result<Vec<World>, &'static str> {
        for (number, verifier) in world.verifiers.iter().enumerate() {
            let mut session = self.session(number, verifier);
            // A session repeats its hello with every third try.
            for _ in 0..3 {
                let sent = session.transmit(session.due());
                world.network.extend(sent.iter().map(|datagram| Datagram::from(&datagram[..])));
            }
        }
        let World { device, now_ns, network, served, reports, verifiers, upsets, .. } = &world;
        if !self.seen.insert(digest((device, now_ns, network, served, reports, verifiers, upsets)))
        {
            return Ok(Vec::new());
        }

        let servings = self.deliver_to_device(&mut world)?;
        let mut next: Vec<_> = servings.into_iter().map(|serving| serving.join(&world)).collect();
        for number in 0..world.verifiers.len() {
            next.extend(self.deliver_to_verifier(&world, number)?);
        }
        if world.verifiers.len() < 2 {
            let mut started = world.then("a verifier starts");
            let older = world.reports.keys().cloned().collect();
            started.verifiers.push(Verifier { taken: Vec::new(), older });
            next.push(started);
        }
        for upset in [Upset::Infection, Upset::Reboot, Upset::Pause, Upset::Crowd] {
            if world.upsets.len() < self.bounds.upsets && !world.upsets.contains(&upset) {
                next.push(self.upset(&world, upset));
            }
        }
        Ok(next)
    }

    /// Adds the replies that change nothing to the network, and returns the deliveries that do.
    fn deliver_to_device(&mut self, world: &mut World) -> Result<Vec<Serving>, &'static str> {
        let before = digest(&world.device);
        let mut device = (*world.device).clone();
        let mut servings = Vec::new();
        for datagram in world.network.clone() {
            let reply =
                device.handle(&datagram, world.now_ns).map(|reply| Datagram::from(&reply[..]));
            let was_served = world.served.contains(&datagram);
            if digest(&device) == before {
                let situation = if reply.is_some() { "stored reply" } else { "stale replay" };
                self.reached.extend(was_served.then_some(situation));
                world.network.extend(reply);
            } else if was_served {
                return Err("a request was served twice");
            } else if Sealed::<Request>::peek(&datagram).is_none() {
                return Err("something other than a request changed the device");
            } else {
                let device = std::mem::replace(&mut device, (*world.device).clone());
                servings.push(Serving { request: datagram, reply: reply.unwrap(), device });
            }
        }
        Ok(servings)
    }

    /// Checks every verdict that a verifier could reach, and returns the states that it goes on to.
    fn deliver_to_verifier(
        &mut self,
        world: &World,
        number: usize,
    ) -> Result<Vec<World>, &'static str> {
        let verifier = &world.verifiers[number];
        let mut next = Vec::new();
        let mut reached = Vec::new();
        let steps: usize = world.verifiers.iter().map(|verifier| verifier.taken.len()).sum();
        let mut session = self.session(number, verifier);
        let before = digest(&session);
        for datagram in &world.network {
            match session.receive(datagram) {
                Some(answer @ Answer::Report { .. }) => {
                    let verdict = self.enrolled.appraise(&session, &answer).verdict();
                    let (expected, situation) = match world.reports[datagram] {
                        true => (Verdict::Compromised, "compromised"),
                        false => (Verdict::Trusted, "trusted"),
                    };
                    if verifier.older.contains(datagram) {
                        return Err("a verdict rests on evidence older than its challenge");
                    } else if verdict != expected {
                        return Err("a verdict is wrong");
                    }
                    reached.push(situation);
                }
                Some(Answer::Refusal { .. }) => return Err("a good request was refused for good"),
                None if digest(&session) == before => continue,
                None if steps < self.bounds.steps => {
                    reached.extend(session.postponed().map(|_| "postponed"));
                    let event =
                        format!("verifier {number} takes a message of type {}", datagram[3]);
                    let mut after = world.then(&event);
                    after.verifiers[number].taken.push(datagram.clone());
                    next.push(after);
                }
                None => {}
            }
            session = self.session(number, verifier);
        }
        drop(session);
        self.reached.extend(reached);
        Ok(next)
    }

    fn upset(&self, world: &World, upset: Upset) -> World {
        let mut world = world.then(&format!("{upset:?}"));
        world.upsets.insert(upset);
        let device = Rc::make_mut(&mut world.device);
        match upset {
            Upset::Infection => world.infected = device.flip("workload", 0x1000_0000).is_some(),
            Upset::Pause => world.now_ns += 11_000_000_000,
            Upset::Reboot if self.bounds.flaw == Some(Flaw::RepeatedBootId) => {
                *device = (*self.first_boot).clone()
            }
            Upset::Reboot => device.reboot(),
            Upset::Crowd => {
                let keys = &self.enrolled.keys;
                for number in 1..hydra_attest::REMEMBERED as u8 {
                    let welcome =
                        device.handle(&keys.seal(Hello::new([0xff; _])).sealed().to_datagram(), 0);
                    let welcome = keys.open::<Welcome>(&welcome.unwrap()).unwrap();
                    let nonce = [0x80 | number; _];
                    let now_ns = welcome.now_ns.get();
                    let request = Request::new(self.query, welcome.boot_id, now_ns, nonce);
                    device.handle(&keys.seal(request).sealed().to_datagram(), 0).unwrap();
                }
            }
        }
        if upset == Upset::Reboot {
            world.now_ns = 1;
            world.infected = false;
        }
        // An empty datagram only moves the device's clock on.
        device.handle(&[], world.now_ns);
        world
    }
}

/// A request that the device has acted on.
struct Serving {
    request: Datagram,
    reply: Datagram,
    device: hydra_sim::Device,
}

impl Serving {
    fn join(self, world: &World) -> World {
        let mut world = world.then("the device serves a request");
        world.device = Rc::new(self.device);
        world.served.insert(self.request);
        if Sealed::<Report>::peek(&self.reply).is_some() {
            world.reports.insert(self.reply.clone(), world.infected);
        }
        world.network.insert(self.reply);
        world
    }
}

impl World {
    fn then(&self, event: &str) -> Self {
        let mut next = self.clone();
        next.story.push(event.into());
        next
    }
}

#[test]
fn no_request_is_served_twice_and_no_verdict_rests_on_old_evidence() {
    let is_soak = std::env::var_os("HYDRA_SOAK").is_some();
    let depths = if is_soak { [(4, 3), (2, 4)] } else { [(3, 2), (1, 3)] };
    for (name, profile) in [("research", Profile::RESEARCH), ("production", Profile::PRODUCTION)] {
        let mut reached = BTreeSet::new();
        for (upsets, steps) in depths {
            let search = Search::run(Bounds { profile, upsets, steps, flaw: None }).unwrap();
            println!("{name}, {upsets} upsets, {steps} turns: {} states", search.seen.len());
            reached.extend(search.reached);
        }
        let mut expected =
            BTreeSet::from(["compromised", "stale replay", "stored reply", "trusted"]);
        expected.extend((name == "production").then_some("postponed"));
        assert_eq!(reached, expected);
    }
}

#[test]
fn the_search_finds_what_a_repeated_nonce_or_boot_id_allows() {
    for (flaw, expected) in
        [(Flaw::RepeatedNonces, "older than its challenge"), (Flaw::RepeatedBootId, "served twice")]
    {
        let bounds = Bounds { profile: Profile::RESEARCH, upsets: 1, steps: 2, flaw: Some(flaw) };
        let broken = Search::run(bounds).err().unwrap();
        assert!(broken.contains(expected), "{broken}");
    }
}
