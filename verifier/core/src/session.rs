//! One exchange with a device, without I/O: datagrams and the time go in, datagrams come out.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use hydra_protocol::{
    Authentic, Datagram, Hello, Keys, Nonce, Query, Refusal, RefusalCause, Report, Request, Tag,
    Welcome,
};

use crate::backoff::Backoff;

/// After this many tries of a request the hello is repeated, in case the device has rebooted or
/// the request has gone stale.
const TRIES_PER_HELLO: u32 = 3;

/// A device's authentic answer to a request of this session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "a session makes one")]
pub enum Answer {
    /// The device has measured its memory.
    Report {
        /// The request that the report answers.
        request: Authentic<Request>,
        /// The report, with the measurement.
        report: Authentic<Report>,
    },
    /// The device will not measure.
    Refusal {
        /// The code of the [`hydra_protocol::Platform`] that answered.
        platform: u8,
        /// The code of the [`hydra_protocol::RefusalCause`].
        cause: u8,
    },
}

/// One exchange with a device. Times are measured from its start.
pub struct Session<'a> {
    keys: &'a Keys,
    query: Query,
    nonces: Box<dyn FnMut() -> Nonce + Send + 'a>,
    hello: Authentic<Hello>,
    welcome: Option<Authentic<Welcome>>,
    /// Each request that was made, with the welcome that it was made from. The last is the one
    /// being sent. All have this session's nonces, so an answer to any of them is fresh.
    requests: Vec<(Authentic<Request>, Authentic<Welcome>)>,
    backoff: Backoff,
    postponed: Option<Answer>,
}

/// Hashes all that decides what a session sends and accepts, so that a model can compare states.
impl Hash for Session<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.query, self.hello, self.welcome, &self.requests, self.postponed).hash(state);
    }
}

impl<'a> Session<'a> {
    /// Starts an exchange. `nonces` must be a cryptographic generator.
    pub fn new(
        keys: &'a Keys,
        query: Query,
        mut nonces: impl FnMut() -> Nonce + Send + 'a,
    ) -> Self {
        Self {
            keys,
            query,
            hello: keys.seal(Hello::new(nonces())),
            nonces: Box::new(nonces),
            welcome: None,
            requests: Vec::new(),
            backoff: Backoff::default(),
            postponed: None,
        }
    }

    /// Returns the query that the session was started with.
    pub fn query(&self) -> Query {
        self.query
    }

    /// Returns the time at which [`Self::transmit`] next has something to send.
    pub fn due(&self) -> Duration {
        self.backoff.due
    }

    /// Returns the latest welcome or, after a report, the one from the boot that made the report.
    pub fn welcome(&self) -> Option<&Authentic<Welcome>> {
        self.welcome.as_ref()
    }

    /// Returns the latest refusal with a temporary cause, which is the answer if time runs out.
    pub fn postponed(&self) -> Option<Answer> {
        self.postponed
    }

    /// Returns the datagrams that are due to be sent at `now`.
    pub fn transmit(&mut self, now: Duration) -> Vec<Datagram> {
        if !self.backoff.fire(now) {
            return Vec::new();
        }
        let request = self.requests.last().map(|(request, _)| request.sealed().to_datagram());
        let greet = request.is_none() || self.backoff.tries.is_multiple_of(TRIES_PER_HELLO);
        request.into_iter().chain(greet.then(|| self.hello.sealed().to_datagram())).collect()
    }

    /// Takes a datagram from anyone. All but an authentic answer to this session is ignored.
    pub fn receive(&mut self, datagram: &[u8]) -> Option<Answer> {
        if let Some(report) = self.keys.open::<Report>(datagram) {
            let (request, welcome) = self.request_named(&report.request)?;
            self.welcome = Some(welcome);
            Some(Answer::Report { request, report })
        } else if let Some(refusal) = self.keys.open::<Refusal>(datagram) {
            self.request_named(&refusal.request)?;
            let answer = Answer::Refusal { platform: refusal.platform, cause: refusal.cause };
            let cause = RefusalCause::from_code(refusal.cause);
            if !matches!(cause, Some(RefusalCause::Busy | RefusalCause::RateLimited)) {
                return Some(answer);
            }
            // The refused request cannot be used again, so the next try starts from a hello.
            self.requests.retain(|(request, _)| *request.sealed().tag() != refusal.request);
            self.postponed = Some(answer);
            None
        } else {
            let welcome = self.keys.open::<Welcome>(datagram);
            self.accept_welcome(welcome.filter(|welcome| welcome.nonce == self.hello.nonce)?)
        }
    }

    /// Takes a welcome that the caller knows to be fresh. Returns an answer if it is a refusal.
    pub fn accept_welcome(&mut self, welcome: Authentic<Welcome>) -> Option<Answer> {
        self.welcome = Some(welcome);
        if welcome.cause != 0 {
            return Some(Answer::Refusal { platform: welcome.platform, cause: welcome.cause });
        }
        self.hello = self.keys.seal(Hello::new((self.nonces)()));
        let still_good = self.requests.last().is_some_and(|(request, _)| {
            request.boot_id == welcome.boot_id && request.timestamp_ns >= welcome.oldest_ns
        });
        if !still_good {
            let request =
                Request::new(self.query, welcome.boot_id, welcome.now_ns.get(), (self.nonces)());
            self.requests.push((self.keys.seal(request), welcome));
            self.backoff = Backoff::default();
        }
        None
    }

    fn request_named(&self, tag: &Tag) -> Option<(Authentic<Request>, Authentic<Welcome>)> {
        self.requests.iter().find(|(request, _)| request.sealed().tag() == tag).copied()
    }
}
