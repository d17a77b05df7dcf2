//! Keeps one poller running for each device that has a key.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinSet};

use super::health::READING;
use super::poller::{self, Common};
use super::{GLANCE, lock};
use crate::store::{Enrolment, Shared};

/// New devices start this far apart on average, unless that would take over a period.
const SPACING: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Roster(Mutex<Index>);

#[derive(Default)]
struct Index {
    by_number: HashMap<i64, (Arc<Post>, AbortHandle)>,
    /// In lower case.
    by_id: HashMap<String, Arc<Post>>,
}

/// Where others leave news for a device's poller.
pub struct Post {
    news: Mutex<News>,
    pub wake: Notify,
}

struct News {
    enrolment: Enrolment,
    hint: Option<SocketAddr>,
    reach: Reach,
}

/// Where a device answered its latest attestation.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Nowhere,
    Enrolled,
    CheckedIn(SocketAddr),
}

impl Post {
    pub fn enrolment(&self) -> Enrolment {
        lock(&self.news).enrolment.clone()
    }

    /// Whether a check-in from there could tell us anything.
    pub fn is_news(&self, from: SocketAddr) -> bool {
        ![Reach::Enrolled, Reach::CheckedIn(from)].contains(&lock(&self.news).reach)
    }

    pub fn set_reach(&self, reach: Reach) {
        lock(&self.news).reach = reach;
    }

    /// Asks for an attestation that tries this address too.
    pub fn hint(&self, address: SocketAddr) {
        lock(&self.news).hint = Some(address);
        self.wake.notify_one();
    }

    pub fn take_hint(&self) -> Option<SocketAddr> {
        lock(&self.news).hint.take()
    }

    fn update(&self, new: Enrolment) {
        let old = &mut lock(&self.news).enrolment;
        if (&old.address, old.edited, old.rechecks) != (&new.address, new.edited, new.rechecks) {
            self.wake.notify_one();
        }
        *old = new;
    }
}

impl Roster {
    pub fn by_id(&self, id: &str) -> Option<Arc<Post>> {
        lock(&self.0).by_id.get(&id.to_ascii_lowercase()).cloned()
    }

    pub fn by_number(&self, number: i64) -> Option<Arc<Post>> {
        lock(&self.0).by_number.get(&number).map(|(post, _)| post.clone())
    }

    /// Follows what commands change. It ends only if a poller panics.
    pub async fn follow(self: Arc<Self>, store: Shared, common: Arc<Common>) -> Result<()> {
        let (mut pollers, mut known) = (JoinSet::new(), None);
        loop {
            let read = store.with(move |store| {
                store.read(|store| {
                    let revision = Some(store.revision()?);
                    Ok((revision, (revision != known).then(|| store.enrolments()).transpose()?))
                })
            });
            if let Some((revision, Some(enrolments))) = common.health.note(READING, read.await) {
                known = revision;
                self.replace(enrolments, &mut pollers, &common);
            }
            while let Some(ended) = pollers.try_join_next() {
                ended.or_else(|error| if error.is_panic() { Err(error) } else { Ok(()) })?;
            }
            tokio::time::sleep(GLANCE).await;
        }
    }

    fn replace(&self, enrolments: Vec<Enrolment>, pollers: &mut JoinSet<()>, common: &Arc<Common>) {
        let mut index = lock(&self.0);
        let mut old = std::mem::take(&mut *index).by_number;
        let newcomers =
            enrolments.iter().filter(|device| !old.contains_key(&device.number)).count();
        let spread = (SPACING * newcomers as u32).min(common.options.period);
        for enrolment in enrolments {
            let (number, id) = (enrolment.number, enrolment.id.to_ascii_lowercase());
            let same_key = old
                .get(&number)
                .is_some_and(|(post, _)| post.enrolment().generation == enrolment.generation);
            let (post, poller) = if let Some(kept) = same_key.then(|| old.remove(&number)).flatten()
            {
                kept.0.update(enrolment);
                kept
            } else {
                let news = Mutex::new(News { enrolment, hint: None, reach: Reach::Nowhere });
                let post = Arc::new(Post { news, wake: Notify::new() });
                let delay = spread.mul_f64(fastrand::f64());
                (post.clone(), pollers.spawn(poller::poll(common.clone(), post, delay)))
            };
            index.by_id.insert(id, post.clone());
            index.by_number.insert(number, (post, poller));
        }
        old.values().for_each(|(_, poller)| poller.abort());
    }
}
