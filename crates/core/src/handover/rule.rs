//! Which groups hand-over may raise.

use displaydoc::Display;
use strum::IntoStaticStr;

use crate::model::{AutoscalerInfo, NodeGroup};

/// Which groups may be raised, given how far cluster-autoscaler can be kept from writing a stale
/// size over ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, Display)]
#[strum(serialize_all = "kebab-case")]
#[ignore_extra_doc_attributes]
pub enum RaiseRule {
    /// hand-over may raise any group, as cluster-autoscaler honours holds
    AnyGroup,
    /// hand-over raises only empty or scale-in-protected groups, as {because}
    EmptyOrProtected { because: &'static str },
}

impl RaiseRule {
    pub fn under(autoscaler: &AutoscalerInfo) -> Self {
        let because = match autoscaler.release {
            _ if autoscaler.honours_holds() => return Self::AnyGroup,
            Some(_) => "cluster-autoscaler is older than 1.32",
            None => "cluster-autoscaler's release is unknown; set --autoscaler-version",
        };
        Self::EmptyOrProtected { because }
    }

    pub(super) fn allows(self, group: &NodeGroup) -> bool {
        self == Self::AnyGroup || group.protected || group.size.desired + group.size.live == 0
    }
}
