//! Hand-over: when a raise fails, raise the request's next best option ourselves.
//!
//! [`next_move`] plans one raise. It then goes through [`intent`]: recorded, saved, and only then
//! sent. Since cluster-autoscaler doesn't know of it, [`hold`](super::hold) shapes our replies
//! until it does. docs/handover.md has the rules and the races that remain.

mod intent;
mod plan;

use std::fmt;

pub use intent::{Raises, Rejection};
pub use plan::{GRACE, Move, Raise, Reason, next_move};

use crate::model::{Caller, NodeGroup};

/// Which groups may be raised, given how far cluster-autoscaler can be kept from writing a stale
/// size over ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    AnyGroup,
    EmptyOrProtected { because: &'static str },
}

impl Rule {
    pub fn under(caller: &Caller) -> Self {
        let because = match caller.release {
            _ if caller.can_be_steered() => return Self::AnyGroup,
            _ if caller.honours_holds() => "--balance-similar-node-groups is on",
            Some(_) => "cluster-autoscaler is older than 1.32",
            None => "cluster-autoscaler's release is unknown; set --autoscaler-version",
        };
        Self::EmptyOrProtected { because }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::AnyGroup => "any-group",
            Self::EmptyOrProtected { .. } => "empty-or-protected",
        }
    }

    fn allows(self, group: &NodeGroup) -> bool {
        self == Self::AnyGroup || group.protected || group.size.desired + group.size.live == 0
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AnyGroup => {
                f.write_str("hand-over may raise any group, as cluster-autoscaler honours holds")
            }
            Self::EmptyOrProtected { because } => {
                write!(f, "hand-over raises only empty or scale-in-protected groups, as {because}")
            }
        }
    }
}

#[cfg(test)]
mod tests;
