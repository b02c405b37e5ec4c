//! `/v1/decisions`: recent replies, newest first, with their arithmetic.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use spot_expander_core::engine::Engine;
use spot_expander_core::model::{GroupId, is_default};
use spot_expander_core::pick::{Basis, Ranked, Share};
use spot_expander_core::record::StoryLine;

use super::mode::{Mode, Names};

#[derive(Serialize, Deserialize)]
pub struct Decisions {
    pub decisions: Vec<Decision>,
    /// Of what came of them.
    #[serde(flatten)]
    pub story: Story,
}

/// Also `/v1/pods/…` and `/v1/nodes/…`.
#[derive(Serialize, Deserialize)]
pub struct Story {
    pub mode: Mode,
    pub names: Names,
    /// Oldest first.
    pub steps: Vec<StoryLine>,
    /// How many have had a pod of the name, where that came without one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespaces: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Decision {
    pub at: Timestamp,
    pub summary: String,
    pub pods: usize,
    pub picks: Vec<GroupId>,
    pub hold: Option<Hold>,
    pub observed: bool,
    pub raised: Option<GroupId>,
    /// That was our choice for its pods.
    pub agreed: bool,
    pub options: Vec<RankedOption>,
    /// How many holds in a row it stands for.
    pub times: u32,
    /// What the pick costs, against the next best.
    pub margin: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Hold {
    pub cause: String,
    pub until: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct RankedOption {
    pub id: GroupId,
    pub nodes: u32,
    pub spot_nodes: u32,
    pub pods: u64,
    pub work: f64,
    pub price: f64,
    pub price_basis: Basis,
    pub risk: f64,
    pub expected_cost: f64,
    pub tier: usize,
    pub verdict: String,
    pub reason: String,
    pub prepaid_nodes: f64,
    pub cost: f64,
    /// For all the pending pods, an hour, if we begin with it.
    pub bill: f64,
    pub leftover_nodes: f64,
    pub loss_rate: f64,
    pub share: Share,
    pub undisturbed: bool,
    /// The terms of its cost, in words.
    pub notes: Vec<String>,
}

pub fn view(engine: &Engine, story: Story) -> Decisions {
    let decisions = engine.decisions().map(|decision| Decision {
        at: decision.at,
        summary: decision.to_string(),
        pods: decision.pods,
        picks: decision.picks.clone(),
        hold: decision
            .hold
            .map(|hold| Hold { cause: <&str>::from(hold.cause).into(), until: hold.until }),
        observed: decision.observed,
        raised: decision.raised.clone(),
        agreed: decision.agreed,
        times: decision.times,
        margin: decision.margin(),
        options: decision.ranking.iter().map(option).collect(),
    });
    Decisions { decisions: decisions.collect(), story }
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
        verdict: ranked.verdict().into(),
        reason: ranked.reason(),
        prepaid_nodes: ranked.prepaid_nodes,
        cost: ranked.cost(),
        bill: ranked.bill,
        leftover_nodes: ranked.leftover_nodes,
        loss_rate: ranked.evidence.loss_rate,
        share: ranked.evidence.share,
        undisturbed: ranked.evidence.undisturbed,
        notes: ranked.terms(),
    }
}
