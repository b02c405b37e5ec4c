//! `/v1/groups`: each group as it would stand if one node of it were on offer now.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use spot_expander_core::engine::Engine;
use spot_expander_core::model::{FailureClass, GroupId, InstanceType, Zone};
use spot_expander_core::pick::{Basis, CommitmentUse, Exclusion, Ranked};
use spot_expander_core::settings::HandoverMode;
use spot_expander_core::state::GroupState;

use super::mode::{self, Mode, Names};
use super::waiting::{self, Waiting};
use super::{nodes, verdict};
use crate::telemetry::Problem;

#[derive(Serialize, Deserialize)]
pub struct Status {
    /// Empty while nothing is wrong.
    pub troubles: Vec<String>,
    pub mode: Mode,
    pub names: Names,
    pub unmatched_selectors: Vec<String>,
    pub groups: Vec<Group>,
    pub waiting: Vec<Waiting>,
    pub problems: Vec<Problem>,
    /// Capacity reservations too.
    pub commitments: Vec<CommitmentUse>,
    pub handover: Handover,
    /// `None` while drains and decay are off, or the cluster has not been read.
    pub plan: Option<nodes::Plan>,
}

#[derive(Serialize, Deserialize)]
pub struct Handover {
    pub mode: HandoverMode,
    pub rule: String,
    pub reason: String,
}

impl Handover {
    pub const LAUNCHES: &str = "launches";
    const RANKS: &str = "ranking-alone";
    const WITHDRAWS: &str = "withdraws";
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub id: GroupId,
    pub purchase: Option<String>,
    pub instance_types: Vec<InstanceType>,
    pub zones: Vec<Zone>,
    pub desired: u32,
    pub live: u32,
    pub read_at: Timestamp,
    pub price: Option<f64>,
    pub price_basis: Basis,
    pub price_read_at: Option<Timestamp>,
    pub verdict: String,
    pub reason: String,
    pub risk: f64,
    pub backoff_until: Option<Timestamp>,
    pub last_failure: Option<Failure>,
    pub ignored_tags: Vec<String>,
    /// Hand-over could launch a machine in it now, as far as the group itself goes.
    pub launches_directly: bool,
    /// Why not.
    pub launch_obstacle: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub at: Timestamp,
    pub class: FailureClass,
    pub message: String,
}

pub fn view(engine: &Engine, problems: Vec<Problem>, now: Timestamp) -> Status {
    let picker = engine.picker(now);
    let (ranking, state) = (picker.rank_all(), picker.state);
    let groups = ranking
        .iter()
        .filter_map(|ranked| Some(group(state.groups().get(&ranked.group)?, ranked, engine, now)));
    let mut groups: Vec<_> = groups.collect();
    groups.sort_by(|a, b| a.id.cmp(&b.id));
    let commitments = picker.prepaid(|size| size.live).usage().cloned().collect();
    let status = Status {
        troubles: Vec::new(),
        waiting: waiting::view(engine),
        mode: mode::view(engine, &problems),
        names: Names::of(engine),
        unmatched_selectors: engine.unmatched_selectors(),
        groups,
        problems,
        commitments,
        handover: handover(engine, now),
        plan: engine.rebalance().map(nodes::view),
    };
    Status { troubles: verdict::troubles(&status, engine, now), ..status }
}

fn handover(engine: &Engine, now: Timestamp) -> Handover {
    let settings = engine.settings();
    let (mode, rule, reason) = if settings.handover.withdraws {
        let reason = "hand-over withdraws failed Machines, so that cluster-autoscaler asks again";
        (settings.withdrawal_mode(), Handover::WITHDRAWS, reason.into())
    } else if let Err(obstacle) = engine.may_launch(now) {
        (
            settings.handover_mode(),
            Handover::RANKS,
            format!("hand-over launches nothing for now: {obstacle}"),
        )
    } else {
        let reason = "hand-over launches the first machine of each scale-up";
        (settings.handover_mode(), Handover::LAUNCHES, reason.into())
    };
    Handover { mode, rule: rule.into(), reason }
}

fn group(tracked: &GroupState, ranked: &Ranked, engine: &Engine, now: Timestamp) -> Group {
    let (group, obstacle) = (&tracked.group, engine.may_launch_in(tracked, now).err());
    Group {
        id: group.id.clone(),
        purchase: group.launch.as_ref().map(|launch| launch.purchase.to_string()),
        instance_types: group
            .machines()
            .iter()
            .map(|machine| machine.instance_type.clone())
            .collect(),
        zones: group.zones.clone(),
        desired: group.size.desired,
        live: group.size.live,
        read_at: tracked.read_at,
        // An estimate from no quote at all needs the node's size, which only a request brings.
        price: Some(ranked.price.hourly).filter(|_| ranked.price.basis != Basis::Estimated),
        price_basis: ranked.price.basis,
        price_read_at: ranked.price.read_at,
        verdict: <&str>::from(&ranked.health).into(),
        reason: ranked.health.to_string(),
        risk: ranked.risk,
        launches_directly: obstacle.is_none(),
        launch_obstacle: obstacle.map(|obstacle| obstacle.to_string()),
        ignored_tags: group.tags.mistakes.clone(),
        backoff_until: ranked.health.exclusion().and_then(Exclusion::until),
        last_failure: tracked.last_failure.as_ref().map(|failure| Failure {
            at: failure.at,
            class: failure.diagnosis.class,
            message: failure.message.clone(),
        }),
    }
}
