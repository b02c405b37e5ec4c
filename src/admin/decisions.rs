//! `/v1/decisions`: recent replies, newest first, with their arithmetic.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    model::GroupId,
    policy::{Ranked, pricing::Basis},
    state::Store,
};

#[derive(Serialize)]
pub struct Decisions {
    decisions: Vec<Decision>,
}

#[derive(Serialize)]
struct Decision {
    at: Timestamp,
    summary: String,
    pods: usize,
    picks: Vec<GroupId>,
    hold: Option<Hold>,
    observed: bool,
    options: Vec<RankedOption>,
}

#[derive(Serialize)]
struct Hold {
    cause: &'static str,
    until: Timestamp,
}

#[derive(Serialize)]
struct RankedOption {
    id: GroupId,
    nodes: u32,
    spot_nodes: u32,
    pods: u64,
    work: f64,
    price: f64,
    price_basis: Basis,
    risk: f64,
    expected_cost: f64,
    tier: usize,
    verdict: &'static str,
    reason: String,
}

pub fn view(store: &Store) -> Decisions {
    let decisions = store.decisions().into_iter().map(|decision| Decision {
        at: decision.at,
        summary: decision.to_string(),
        pods: decision.pods,
        picks: decision.picks.clone(),
        hold: decision.hold.map(|hold| Hold { cause: hold.cause.name(), until: hold.until }),
        observed: decision.observed,
        options: decision.ranking.iter().map(option).collect(),
    });
    Decisions { decisions: decisions.collect() }
}

fn option(ranked: &Ranked) -> RankedOption {
    RankedOption {
        id: ranked.group.clone(),
        nodes: ranked.nodes,
        spot_nodes: ranked.spot_nodes,
        pods: ranked.pods.len(),
        work: ranked.work,
        price: ranked.price.hourly,
        price_basis: ranked.price.basis,
        risk: ranked.risk,
        expected_cost: ranked.expected,
        tier: ranked.tier + 1,
        verdict: ranked.verdict.name(),
        reason: ranked.verdict.to_string(),
    }
}
