//! The steps of one hand-over, as whoever does the I/O takes them:
//! [`handover_due`](Knowledge::handover_due), read, [`intend`](Knowledge::intend), save,
//! [`commit`](crate::policy::Facts::commit), write, [`written`](Knowledge::written).

use std::collections::HashSet;

use jiff::Timestamp;

use super::{CallOutcome, Handover, Knowledge, Notice};
use crate::{
    model::{GroupId, PodKey},
    policy::{
        Mode,
        handover::{self, Raise, Rejection},
    },
};

/// A raise that is recorded, and not yet sent.
#[derive(Clone, Debug, PartialEq)]
pub struct Intent {
    pub failed: GroupId,
    pub raise: Raise,
}

impl Knowledge {
    /// The groups to read afresh, if there may be something to hand over.
    pub fn handover_due(&self, now: Timestamp) -> Option<Vec<GroupId>> {
        if self.settings.handover.mode == Mode::Off {
            return None;
        }
        handover::next_move(&self.facts, None, &self.settings, now).map(|planned| planned.involves)
    }

    pub fn intend(&mut self, pending: Option<&HashSet<PodKey>>, now: Timestamp) -> Option<Intent> {
        self.review(now);
        let planned = handover::next_move(&self.facts, pending, &self.settings, now)?;
        let failed = planned.failed.clone();
        let outcome = match planned.raise.clone() {
            Ok(raise) if self.settings.handover.mode == Mode::On => {
                return self
                    .facts
                    .intend(&planned, &raise, now)
                    .then_some(Intent { failed, raise });
            }
            Ok(raise) => Handover::NotSent { raise, because: "--observe is on" },
            Err(reason) => Handover::Declined(reason),
        };
        self.facts.decline(&planned);
        self.notices.push(Notice::Handover { failed, outcome });
        None
    }

    /// Without the intent on disk, a crash could repeat the write.
    pub fn not_saved(&mut self, Intent { failed, raise }: Intent) {
        self.facts.rejected(&raise, Rejection::GiveUp);
        let outcome = Handover::NotSent { raise, because: "the state file can't be written" };
        self.notices.push(Notice::Handover { failed, outcome });
    }

    pub fn written(&mut self, Intent { failed, raise }: Intent, result: Result<(), CallOutcome>) {
        let mut reject = |rejection, because| {
            self.facts.rejected(&raise, rejection);
            Handover::NotSent { raise: raise.clone(), because }
        };
        let outcome = match result {
            Ok(()) => Handover::Raised(raise),
            Err(CallOutcome::Failed) => Handover::InDoubt(raise),
            Err(CallOutcome::Denied) => {
                reject(Rejection::GiveUp, "the write permission is missing")
            }
            Err(CallOutcome::Refused) => reject(Rejection::TryAnotherGroup, "the cloud refused"),
            Err(CallOutcome::Conflict) => reject(Rejection::TryAgain, "the group had just changed"),
            Err(CallOutcome::Throttled) => reject(Rejection::TryAgain, "the cloud is throttling"),
        };
        self.notices.push(Notice::Handover { failed, outcome });
    }
}
