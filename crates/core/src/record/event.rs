//! What is worth telling an operator, in the words of the log and the demo.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Decision;
use crate::doctor;
use crate::handover::Report;
use crate::model::{GroupId, InstanceId, LaunchFailure, NodeName, PodKey, Scope, brief, counted};
use crate::rebalance::{DrainPause, Floor, NodeSummary};

#[derive(Clone, Debug)]
pub enum EngineEvent {
    Replied(Arc<Decision>),
    Failed {
        group: GroupId,
        failure: LaunchFailure,
        skipped_for: Option<Duration>,
        stuck: bool,
    },
    BackoffEnded(Scope),
    BackoffCleared(Scope),
    Raised {
        group: GroupId,
        after: Arc<Decision>,
    },
    RaisedUnasked(GroupId),
    FailedOver {
        group: GroupId,
        after: Duration,
    },
    Joined {
        group: GroupId,
        machines: Vec<InstanceId>,
        pods: Vec<PodKey>,
        waited: Option<Duration>,
    },
    FellBack {
        group: GroupId,
        machines: Vec<InstanceId>,
    },
    PartlyJoined {
        group: GroupId,
        absent: u32,
    },
    Recovered(GroupId),
    BalancesMarkets {
        spot: GroupId,
        on_demand: GroupId,
    },
    Handover(Report),
    /// A reply has named this group, after launches in others brought nothing.
    HandedOver {
        group: GroupId,
        failed_launches: usize,
        after: Duration,
    },
    Lost {
        group: GroupId,
        machine: InstanceId,
    },
    LostYoungNode(GroupId),
    Node {
        name: NodeName,
        entry: NodeSummary,
        dry_run: bool,
        /// Another process acts on the node, and logs this.
        standby: bool,
    },
    Paused(DrainPause),
    Holding(Floor),
}

impl fmt::Display for EngineEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replied(decision) => decision.fmt(f),
            Self::Failed { group, failure, skipped_for, stuck } => {
                write!(f, "{group} failed to launch ({})", failure.diagnosis.class)?;
                if *stuck {
                    f.write_str(" and is stuck, so it is skipped until its size is reset")?;
                } else if let Some(skipped_for) = skipped_for {
                    write!(f, " and is skipped for up to {}", brief(*skipped_for))?;
                }
                write!(f, ": {}", failure.message)
            }
            Self::BackoffEnded(scope) => write!(f, "the backoff on {scope} has ended"),
            Self::BackoffCleared(scope) => write!(f, "an operator cleared the backoff on {scope}"),
            Self::Raised { group, after } if after.agreed => {
                write!(f, "cluster-autoscaler raised {group}")
            }
            Self::Raised { group, after } => {
                write!(
                    f,
                    "cluster-autoscaler chose another option and raised {group}, where we {after}"
                )
            }
            Self::Joined { group, machines, pods, waited } => {
                let (nodes, pods) = (counted(machines.len(), "node"), counted(pods.len(), "pod"));
                write!(f, "{nodes} of {group} joined for {pods}")?;
                waited.map_or(Ok(()), |time| write!(f, ", which had waited up to {}", brief(time)))
            }
            Self::RaisedUnasked(group) => write!(f, "{group} was raised without our being asked"),
            Self::FailedOver { group, after } => {
                let after = brief(*after);
                write!(
                    f,
                    "failed over: {group} was raised {after} after the first try, and launched"
                )
            }
            Self::FellBack { group, machines } => {
                let nodes = counted(machines.len(), "on-demand node");
                write!(f, "fell back to {nodes} of {group}, as spot had failed")
            }
            Self::PartlyJoined { group, absent } => write!(
                f,
                "{group} is still short of {} that never joined",
                counted(*absent as usize, "node")
            ),
            Self::Recovered(group) => write!(f, "{group} launches again"),
            Self::BalancesMarkets { spot, on_demand } => write!(
                f,
                "{}: {}",
                doctor::balances_markets(spot, on_demand),
                doctor::KEEP_MARKETS_APART
            ),
            Self::Handover(report) => report.fmt(f),
            Self::HandedOver { group, failed_launches, after } => {
                let (pools, after) = (counted(*failed_launches, "pool"), after.as_secs_f64());
                write!(
                    f,
                    "handed over to {group} after {after:.1}s, as nothing launched in {pools}"
                )
            }
            Self::Lost { group, .. } => write!(f, "{group} lost a node to the cloud"),
            Self::LostYoungNode(group) => {
                write!(f, "{group} lost a young node to the cloud")
            }
            Self::Node { name, entry, dry_run, .. } => {
                let (reason, state) = (entry.reason, <&str>::from(&entry.state));
                write!(f, "{}{name} ({reason}, {state}): {entry}", prefix(*dry_run))
            }
            Self::Paused(pause) => write!(f, "drains are paused, as {pause}"),
            Self::Holding(Floor { name, dimension, demand, floor, held, dry_run, .. }) => write!(
                f,
                "{}decay holds {} of {name}: the floor is {floor:.1} {dimension}, and demand {demand:.1}",
                prefix(*dry_run),
                counted(held.len(), "node")
            ),
        }
    }
}

fn prefix(dry_run: bool) -> &'static str {
    if dry_run { "dry run: " } else { "" }
}
