//! The nouns, free of any cloud, protocol or clock.
//!
//! Cluster-autoscaler sends a [`ScaleUpRequest`]: pending pods, and a [`Candidate`] for each
//! [`NodeGroup`] that could host some of them. A group launches from one or more [`Pool`]s, each
//! with a price in the [`PriceBook`]. A [`LaunchFailure`] is evidence about a [`Scope`], which
//! may be wider than the group that reported it. Drains and decay are planned on an [`Inventory`]
//! of [`Node`]s and [`Pod`]s, and recorded in each node's [`NodeMarks`].

mod autoscaler;
mod balancing;
mod call;
mod command_line;
mod failure;
mod group;
mod inventory;
mod machine;
mod names;
mod node;
mod pod;
mod pool;
mod price;
mod quantity;
mod request;
mod reservation;
mod resources;
mod selector;
mod tags;
mod text;
mod time;
pub mod timing;
mod workload;

pub use autoscaler::{
    AutoscalerFlags, AutoscalerInfo, DrainRules, EXPENDABLE_BELOW, HANDOVER_PART, Provider,
    Release, UTILIZATION_THRESHOLD,
};
pub use balancing::Balancing;
pub use call::{CallOutcome, LaunchAnswer};
pub use command_line::{CommandLine, STATUS_NAME};
pub use failure::{Diagnosis, FailureClass, Interruption, LaunchFailure, Left, Scope, ScopeKind};
pub use group::{
    Choice, InstanceTypeInfo, Launch, NodeGroup, Purchase, ReservationPreference, Size, is_default,
};
pub use inventory::{Inventory, NamespacedName, Pdb, PodName};
pub use machine::{Machine, MachineDeployment, Withdrawing};
pub use names::{
    Family, GroupId, InstanceId, InstanceType, MachineName, NodeName, Quota, Subnet, Zone,
};
pub use node::{
    CAPACITY_TYPE, DRAIN_TAINT, Drain, DrainBackoff, DrainReason, HOSTNAME_LABEL,
    INSTANCE_TYPE_LABEL, Move, Node, NodeMarks, Phase, TaintEffect, ZONE_LABEL, is_pool_label,
};
pub use pod::{
    Controller, EvictionBlocker, EvictionTerms, ON_DEMAND_PLACEHOLDER, Owner, PLACEHOLDER,
    PLACEHOLDER_LIFETIME, PLACEHOLDER_PRIORITY, Pod, PodTerm, Role, SchedulingSpec, SingleReplica,
    URGENT,
};
pub use pool::{CapacityType, Os, Pool};
pub use price::{HourlyPrice, PriceBook, PriceKey, Quote};
pub use quantity::quantity;
pub(crate) use request::Indices;
pub use request::{Candidate, PendingPod, PodKey, PodSet, ScaleUpRequest, Template};
pub use reservation::Reservation;
pub use resources::{Amounts, ResourceList, is_accelerator, is_device};
pub use selector::{Affinity, LabelSelector, Labels, Requirement, Taint, Toleration, satisfies};
pub use tags::Tags;
pub(crate) use text::one_line;
pub use text::{
    brief, counted, digest, escape_json, parse_duration, parse_percent, printable, sanitize,
};
pub use time::{TimestampExt, Timing};
pub use workload::{ResourceQuota, WorkloadStatus};
