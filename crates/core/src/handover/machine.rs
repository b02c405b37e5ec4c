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
use crate::model::{CallOutcome, GroupId, Launched, PodKey};
use crate::pick::Picker;
use crate::settings::{HandoverMode, Settings};
use crate::state::State;

const MAX_SENDS: u8 = 2;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// List the pending pods, and then read these groups into the engine.
    Read(Vec<GroupId>),
    /// Put the state on disk, or a crash could repeat the write; and the holds in the cluster, or
    /// the loss of our pod could cost machines.
    Save,
    Raise(Raise),
}

#[derive(Debug)]
pub enum Input {
    /// Begins afresh.
    Tick,
    /// With the cluster's unscheduled pods, unless there is none that we may read.
    Read(Option<HashSet<PodKey>>),
    Saved(Result<(), Unsaved>),
    Written(Result<Launched, CallOutcome>),
}

#[derive(Clone, Copy, Debug)]
pub enum Unsaved {
    State,
    Holds,
}

#[derive(Clone, Debug, PartialEq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum HandoverOutcome {
    Raised(Raise),
    /// A direct launch brought no machine, and left nothing behind.
    NotLaunched(Raise),
    /// The write got no answer.
    InDoubt(Raise),
    NotSent {
        raise: Raise,
        because: &'static str,
    },
    Declined(DeclineReason),
    /// We took failed Machines back.
    Withdrawn {
        from: u32,
        to: u32,
    },
    NotWithdrawn {
        because: &'static str,
    },
}

/// What came of a failed raise of this group, or of pods that we held.
pub type Report = (Option<GroupId>, HandoverOutcome);

#[derive(Debug, Default)]
pub enum StateMachine {
    #[default]
    Idle,
    Reading,
    Saving(Option<GroupId>, Raise),
    /// With how often it has been sent.
    Writing(Option<GroupId>, Raise, u8),
}

impl StateMachine {
    pub fn writing_to(&self) -> Option<GroupId> {
        if let Self::Writing(_, raise, _) = self { Some(raise.group.clone()) } else { None }
    }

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
            (Self::Saving(failed, raise), Input::Saved(Err(unsaved))) => {
                let (then, because) = match unsaved {
                    Unsaved::State => (Rejection::GiveUp, "the state file can't be written"),
                    Unsaved::Holds => {
                        (Rejection::TryAgain, "its hold could not be stored in the cluster")
                    }
                };
                Err(Some((failed, reject(state, raise, then, because))))
            }
            (Self::Saving(failed, raise), Input::Saved(Ok(()))) if state.commit(&raise, now) => {
                *self = Self::Writing(failed, raise.clone(), 1);
                Ok(Action::Raise(raise))
            }
            // Its token makes that safe, and gets us the answer.
            (
                Self::Writing(failed, raise, sent @ ..MAX_SENDS),
                Input::Written(Err(CallOutcome::Failed)),
            ) if raise.is_direct() && state.may_send(&raise) => {
                *self = Self::Writing(failed, raise.clone(), sent + 1);
                Ok(Action::Raise(raise))
            }
            // Whatever a resend meets, the first may have been taken.
            (Self::Writing(failed, raise, 2..), Input::Written(Err(_))) => {
                Err(Some((failed, HandoverOutcome::InDoubt(raise))))
            }
            (Self::Writing(failed, raise, _), Input::Written(result)) => {
                Err(Some((failed, written(state, raise, result, now))))
            }
            _ => Err(None),
        }
    }
}

fn written(
    state: &mut State,
    raise: Raise,
    result: Result<Launched, CallOutcome>,
    now: Timestamp,
) -> HandoverOutcome {
    let direct = raise.is_direct();
    let (rejection, because) = match result {
        Ok(launched) => {
            let made = state.accepted(raise.clone(), &launched.instances, now);
            return if made.to > made.from {
                HandoverOutcome::Raised(made)
            } else {
                HandoverOutcome::NotLaunched(raise)
            };
        }
        Err(CallOutcome::Denied) if direct => {
            state.launch_denied_at = Some(now);
            (Rejection::TryAgain, "our role may not launch instances, so it will set sizes")
        }
        Err(CallOutcome::Refused) if direct => {
            state
                .groups
                .entry(raise.group.clone())
                .and_modify(|tracked| tracked.launch_refused_at = Some(now));
            (Rejection::TryAgain, "the group takes no direct launch, so we will set its size")
        }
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
