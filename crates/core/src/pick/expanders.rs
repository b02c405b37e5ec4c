//! What cluster-autoscaler's other expanders would choose without us. The report measures our picks
//! against that, so that it takes no credit for spot that the cluster would have had anyway.

use std::collections::HashMap;

use super::Ranked;
use super::priorities::Tiers;
use crate::model::{Candidate, PodSet, ScaleUpRequest};

/// Most options place the same pods, so the sums of a few sets serve nearly all.
const REMEMBERED_SETS: usize = 16;

#[derive(Debug)]
pub struct Expanders {
    /// In the order of `--expander`. Whatever they leave is chosen at random.
    chain: Vec<Expander>,
    /// `None` until the priority expander's config map has been read.
    pub priorities: Option<Tiers>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Expander {
    Priority,
    LeastWaste,
    LeastNodes,
    MostPods,
    /// Such as `price`, whose choice we can't tell.
    Other,
}

impl Default for Expanders {
    fn default() -> Self {
        Self { chain: vec![Expander::LeastWaste], priorities: None }
    }
}

impl Expanders {
    pub fn set_chain(&mut self, flag: &str) {
        let names = flag.split(',').map(str::trim).filter(|name| *name != "grpc");
        let chain = names.take_while(|name| *name != "random").map(|name| match name {
            "priority" => Expander::Priority,
            "least-waste" => Expander::LeastWaste,
            "least-nodes" => Expander::LeastNodes,
            "most-pods" => Expander::MostPods,
            _ => Expander::Other,
        });
        self.chain = chain.collect();
    }

    pub fn use_priorities(&self) -> bool {
        self.chain.contains(&Expander::Priority)
    }

    /// Each option's place in their order, from 0, with the same for those that they can't tell
    /// apart. It is empty if we can't know.
    pub fn places(&self, request: &ScaleUpRequest, ranking: &[Ranked]) -> Vec<u32> {
        let offered: HashMap<_, _> =
            request.candidates.iter().map(|option| (&option.group, option)).collect();
        let mut sums = Vec::new();
        let scores = ranking.iter().map(|ranked| {
            let option = *offered.get(&ranked.group)?;
            let score = |expander: &Expander| match expander {
                Expander::Priority => Some(
                    -(self.priorities.as_ref()?.priority_of(&option.group).unwrap_or(0) as f64),
                ),
                Expander::LeastWaste => Some(waste(request, option, &mut sums)),
                Expander::LeastNodes => Some(option.nodes.into()),
                Expander::MostPods => Some(-(option.pods.len() as f64)),
                Expander::Other => None,
            };
            self.chain.iter().map(score).collect::<Option<Vec<f64>>>()
        });
        let scores: Vec<_> = scores.collect::<Option<_>>().unwrap_or_default();
        let mut sorted: Vec<_> = scores.iter().collect();
        sorted.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
        scores.iter().map(|own| sorted.partition_point(|other| *other < own) as u32).collect()
    }
}

/// The fractions of its nodes' CPU and memory that its pods leave unused, added up.
fn waste<'a>(
    request: &ScaleUpRequest,
    option: &'a Candidate,
    sums: &mut Vec<(&'a PodSet, [f64; 2])>,
) -> f64 {
    let known = sums.iter().find(|(pods, _)| **pods == option.pods).map(|(_, sum)| *sum);
    let requests = known.unwrap_or_else(|| {
        let each = request.pods_in(&option.pods).map(|pod| pod.requests.each());
        let sum = each.fold([0.0; 2], |sum, pod| [sum[0] + pod[0], sum[1] + pod[1]]);
        sums.extend((sums.len() < REMEMBERED_SETS).then_some((&option.pods, sum)));
        sum
    });
    let room = option.template.allocatable.each().map(|each| each * f64::from(option.nodes));
    requests.iter().zip(room).map(|(used, room)| 1.0 - used / room.max(*used).max(1.0)).sum()
}
