//! Follows each scale-up from its first resize to the first one that launches.

use std::time::Duration;

use jiff::Timestamp;

use super::{Actor, Event};
use crate::model::{GroupId, TimestampExt};

#[derive(Debug, Default)]
pub struct Failovers {
    open: Vec<ScaleUp>,
    pub times: Vec<Duration>,
    /// Resizes whose launch failed. The cloud's own retries don't count again.
    pub failed_launches: u32,
}

#[derive(Debug)]
struct ScaleUp {
    began: Timestamp,
    group: GroupId,
    by: Actor,
    raised_at: Timestamp,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Launching,
    Failed,
    /// The size has been put back, so cluster-autoscaler's next raise is for these pods too.
    Abandoned,
}

impl Failovers {
    pub fn note(&mut self, event: &Event, now: Timestamp) {
        match event {
            Event::Resized { by, group, from, to } if to > from => self.raised(group, *by, now),
            Event::Resized { group, .. } => {
                self.on(group).for_each(|open| open.state = State::Abandoned);
            }
            Event::LaunchFailed(group) => {
                let launching = self.on(group).filter(|open| open.state == State::Launching);
                let failed = launching.map(|open| open.state = State::Failed).count();
                self.failed_launches += u32::from(failed > 0);
            }
            Event::Launched(group) => {
                self.close(now, |open| open.group == *group && open.state != State::Abandoned);
            }
            _ => {}
        }
    }

    /// No pod is waiting any more, or time is up. What still hasn't launched counts as far as it got.
    pub fn settle(&mut self, now: Timestamp) {
        self.close(now, |open| open.state != State::Launching);
    }

    fn raised(&mut self, group: &GroupId, by: Actor, now: Timestamp) {
        let mut retried = false;
        for open in &mut self.open {
            let unattended =
                open.state == State::Failed && (by == Actor::Sidecar || open.by == Actor::Sidecar);
            if unattended || open.state == State::Abandoned && by == Actor::Autoscaler {
                *open = ScaleUp::new(open.began, group, by, now);
                retried = true;
            }
        }
        if !retried && by == Actor::Autoscaler {
            self.open.push(ScaleUp::new(now, group, by, now));
        }
    }

    fn on(&mut self, group: &GroupId) -> impl Iterator<Item = &mut ScaleUp> {
        self.open.iter_mut().filter(move |open| open.group == *group)
    }

    fn close(&mut self, now: Timestamp, done: impl Fn(&ScaleUp) -> bool) {
        for open in self.open.extract_if(.., |open| done(open)) {
            let end = if open.state == State::Launching { open.raised_at } else { now };
            self.times.push(end.after(open.began));
        }
    }
}

impl ScaleUp {
    fn new(began: Timestamp, group: &GroupId, by: Actor, raised_at: Timestamp) -> Self {
        Self { began, group: group.clone(), by, raised_at, state: State::Launching }
    }
}
