//! Whether anything may be written to the cloud or the cluster.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

/// How far the operator lets us go.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    /// Cluster-autoscaler behaves as it does without us.
    Shadow,
    Pick,
    Handover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    /// Each feature that is on may write.
    Live,
    /// In shadow, nothing is written, and every option is returned.
    Observe,
    /// The same, because the settings could not be read. Defaults then stand in for them, and must
    /// not be taken for an operator turning a feature off.
    Unconfigured,
}

/// What every writing client needs in order to exist. The mode can change at any time, so one is
/// kept only to finish a write that has begun, or to undo our marks.
#[derive(Clone, Copy, Debug)]
pub struct WritePermit(());

impl WriteMode {
    pub fn permit(self) -> Option<WritePermit> {
        (self == Self::Live).then_some(WritePermit(()))
    }

    pub fn is_read_only(self) -> bool {
        self.permit().is_none()
    }
}

impl WritePermit {
    /// Running that subcommand is itself the opt-in.
    pub const UNINSTALL: Self = Self(());
    /// `doctor --launch` is, for one machine.
    pub const DOCTOR: Self = Self(());
    /// `--keep-ledger` is, and for our own config maps it holds in shadow too.
    pub const LEDGER: Self = Self(());
}
