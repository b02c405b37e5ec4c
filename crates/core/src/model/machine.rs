//! Cluster API's and Gardener's Machines, as far as a withdrawal needs them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{GroupId, LaunchFailure, MachineName};

/// Or a `MachineSet` that has none. It was read before its Machines were.
#[derive(Clone, Debug, PartialEq)]
pub struct MachineDeployment {
    pub group: GroupId,
    pub replicas: u32,
    /// Gardener keeps it only in cluster-autoscaler's flags.
    pub min: Option<u32>,
    pub generation: i64,
    /// What a write to it is conditional on.
    pub resource_version: String,
    /// Its controller has seen this generation.
    pub observed: bool,
    /// It is rolling out or paused, so a lower size might not reach the Machines that we mark.
    pub rolling_out: bool,
    /// Without those that are being deleted.
    pub machines: Vec<Machine>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub name: MachineName,
    pub created: Timestamp,
    /// It or its infrastructure machine has the provider id of a machine that could start.
    pub launched: bool,
    pub failure: Option<LaunchFailure>,
    /// Its controller would delete it before those that have no mark.
    pub marked: bool,
    /// Set if we marked it.
    pub withdrawing: Option<Withdrawing>,
}

/// What we note beside our mark. It is the only record, so any process can finish or undo it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Withdrawing {
    pub at: Timestamp,
    /// The deployment's, at the time.
    pub generation: i64,
}
