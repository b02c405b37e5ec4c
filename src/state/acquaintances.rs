//! Which groups have had their first read. A request waits for that once per group, briefly, and
//! for nothing else.

use std::{collections::HashMap, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::model::GroupId;

/// Under the promised two seconds, with room for the reply itself.
const PATIENCE: Duration = Duration::from_millis(1700);
const FORGET_AFTER: Duration = Duration::from_hours(1);
const MOST_GROUPS: usize = 10_000;

#[derive(Default)]
pub struct Acquaintances(watch::Sender<HashMap<GroupId, Acquaintance>>);

#[derive(Default)]
struct Acquaintance {
    met: bool,
    offered_at: Option<Instant>,
}

impl Acquaintances {
    /// Asks for a first read of those that need one, and waits for it.
    pub async fn introduce(&self, offered: &[GroupId]) {
        let any_stranger = self.0.send_if_modified(|known| {
            let mut any_stranger = false;
            for id in offered {
                if known.len() < MOST_GROUPS || known.contains_key(id) {
                    let one = known.entry(id.clone()).or_default();
                    one.offered_at = Some(Instant::now());
                    any_stranger |= !one.met;
                }
            }
            any_stranger
        });
        let mut changes = self.0.subscribe();
        let all_met = changes
            .wait_for(|known| offered.iter().filter_map(|id| known.get(id)).all(|one| one.met));
        if any_stranger && timeout(PATIENCE, all_met).await.is_err() {
            self.met(offered);
        }
    }

    /// Waits until a request is waiting for some groups, and returns them.
    pub async fn strangers(&self) -> Vec<GroupId> {
        let mut changes = self.0.subscribe();
        let known = changes.wait_for(|known| known.values().any(|one| !one.met)).await;
        let known = known.iter().flat_map(|known| known.iter());
        known.filter(|(_, one)| !one.met).map(|(id, _)| id.clone()).collect()
    }

    /// A first read was tried, with whatever result.
    pub fn met<'a>(&self, groups: impl IntoIterator<Item = &'a GroupId>) {
        self.0.send_modify(|known| {
            for id in groups {
                known.entry(id.clone()).or_default().met = true;
            }
        });
    }

    /// The ids that requests have named lately. Forgets the rest, unless they still `exist`.
    pub fn offered(&self, exists: impl Fn(&GroupId) -> bool) -> Vec<GroupId> {
        let lately =
            |one: &Acquaintance| one.offered_at.is_some_and(|at| at.elapsed() < FORGET_AFTER);
        self.0.send_modify(|known| known.retain(|id, one| lately(one) || exists(id)));
        self.0.borrow().iter().filter(|(_, one)| lately(one)).map(|(id, _)| id.clone()).collect()
    }
}
