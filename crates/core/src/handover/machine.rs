//! The steps of one hand-over. Whoever does the I/O, the controller or the simulator, feeds
//! [`StateMachine::step`] an [`Input`], carries out the [`Action`] that comes back, and feeds it the
//! result, until no action comes.
//!
//! ```text
//! Idle ─Tick→ Reading ─Read→ Saving ─Saved→ Writing ─Written→ Idle
//! ```

use std::collections::HashSet;

use jiff::Timestamp;
use strum::{IntoStaticStr, VariantNames};

use super::intent::Rejection;
use super::plan::next_raise;
use super::{DeclineReason, Raise};
use crate::model::{CallOutcome, GroupId, PodKey};
use crate::pick::Picker;
use crate::settings::{HandoverMode, Settings};
use crate::state::State;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// List the pending pods, and then read these groups into the engine.
    Read(Vec<GroupId>),
    /// Put the state on disk. Without the intent there, a crash could repeat the write.
    Save,
    Raise(Raise),
}

#[derive(Debug)]
pub enum Input {
    /// Begins afresh.
    Tick,
    /// With the cluster's unscheduled pods, where those could be listed.
    Read(Option<HashSet<PodKey>>),
    Saved(bool),
    Written(Result<(), CallOutcome>),
}

#[derive(Clone, Debug, PartialEq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum HandoverOutcome {
    Raised(Raise),
    /// The write got no answer.
    InDoubt(Raise),
    NotSent {
        raise: Raise,
        because: &'static str,
    },
    Declined(DeclineReason),
}

/// What came of a failed raise of this group.
pub type Report = (GroupId, HandoverOutcome);

#[derive(Debug, Default)]
pub enum StateMachine {
    #[default]
    Idle,
    Reading,
    Saving(GroupId, Raise),
    Writing(GroupId, Raise),
}

impl StateMachine {
    /// `Err` is the end of this hand-over, with its report if it came to anything.
    pub fn step(
        &mut self,
        input: Input,
        state: &mut State,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<Action, Option<Report>> {
        match (std::mem::take(self), input) {
            (_, Input::Tick) if settings.handover_mode() != HandoverMode::Off => {
                let planned = next_raise(Picker { state, settings, now }, None).ok_or(None)?;
                *self = Self::Reading;
                Ok(Action::Read(planned.involves))
            }
            (Self::Reading, Input::Read(pending)) => {
                let planned =
                    next_raise(Picker { state, settings, now }, pending.as_ref()).ok_or(None)?;
                let outcome = match planned.raise.clone() {
                    Ok(raise) if settings.writes.is_read_only() => {
                        HandoverOutcome::NotSent { raise, because: "--observe is on" }
                    }
                    Ok(raise) => {
                        state.intend(&planned, &raise, now).then_some(()).ok_or(None)?;
                        *self = Self::Saving(planned.failed, raise);
                        return Ok(Action::Save);
                    }
                    Err(reason) => HandoverOutcome::Declined(reason),
                };
                state.decline(&planned);
                Err(Some((planned.failed, outcome)))
            }
            (Self::Saving(failed, raise), Input::Saved(false)) => {
                let outcome =
                    reject(state, raise, Rejection::GiveUp, "the state file can't be written");
                Err(Some((failed, outcome)))
            }
            (Self::Saving(failed, raise), Input::Saved(true)) if state.commit(&raise, now) => {
                *self = Self::Writing(failed, raise.clone());
                Ok(Action::Raise(raise))
            }
            (Self::Writing(failed, raise), Input::Written(result)) => {
                Err(Some((failed, written(state, raise, result))))
            }
            _ => Err(None),
        }
    }
}

fn written(state: &mut State, raise: Raise, result: Result<(), CallOutcome>) -> HandoverOutcome {
    let (rejection, because) = match result {
        Ok(()) => return HandoverOutcome::Raised(raise),
        Err(CallOutcome::Failed) => return HandoverOutcome::InDoubt(raise),
        Err(CallOutcome::Denied) => (Rejection::GiveUp, "the write permission is missing"),
        Err(CallOutcome::Refused) => (Rejection::TryAnotherGroup, "the cloud refused"),
        Err(CallOutcome::Conflict) => (Rejection::TryAgain, "the group had just changed"),
        Err(CallOutcome::Throttled) => (Rejection::TryAgain, "the cloud is throttling"),
    };
    reject(state, raise, rejection, because)
}

fn reject(
    state: &mut State,
    raise: Raise,
    then: Rejection,
    because: &'static str,
) -> HandoverOutcome {
    state.rejected(&raise, then);
    HandoverOutcome::NotSent { raise, because }
}
