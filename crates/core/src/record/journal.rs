//! What has happened to each pod and node, for `explain`. A pod is known only by a hash of its
//! namespace and name.

mod keeping;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Decision, EngineEvent};
use crate::handover::{HandoverOutcome, Report};
use crate::model::{GroupId, InstanceId, NodeName, PodKey, ScaleUpRequest, TimestampExt, counted};
use crate::pick::Ranked;
use crate::state::{Attempt, ScaleUps, Waits};

/// A failure that is read later than this was before our time, and the record has it.
const NEWS_FOR: Duration = Duration::from_mins(2);
/// After so long, the same thing again is a step of its own.
const REPEATS_WITHIN: Duration = Duration::from_mins(15);
/// Of the options that a pick passed over.
const MAX_REASONS: usize = 6;

#[derive(Debug, Default)]
pub struct Journal {
    /// Oldest first.
    entries: VecDeque<Entry>,
    /// The name of each pod that is still waiting, and of some that no longer are.
    names: HashMap<PodKey, PodKey>,
    /// How many were waiting when the others were last forgotten.
    waiting: usize,
    /// Those of the latest request.
    asked: Vec<PodKey>,
    nodes: BTreeMap<InstanceId, NodeName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    line: StoryLine,
    /// By name, in order.
    pods: Vec<PodKey>,
    /// By the names of their Nodes and of their machines.
    nodes: Vec<String>,
    /// Entries that follow each other with the same are one.
    #[serde(skip)]
    repeat: Option<&'static str>,
}

/// One line of what `explain` prints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoryLine {
    pub at: Timestamp,
    /// `picked`, `held`, `raised`, `failed`, `handover`, `joined`, `fell-back`, `lost` or `drain`.
    pub step: String,
    pub text: String,
    pub reasons: Vec<String>,
    /// How often it happened, and when last.
    pub times: u32,
    pub last_at: Timestamp,
}

pub enum Subject<'a> {
    /// A [name](PodKey::of_name).
    Pod(PodKey),
    Node(&'a str),
    /// What decisions alone don't show.
    Handovers,
    /// Failures, lost nodes and fallbacks, with all that happened to their pods.
    Incidents,
}

impl Journal {
    /// Before the engine answers for them.
    pub fn name_pods(&mut self, mut names: Vec<(PodKey, PodKey)>, waits: &Waits) {
        // Only when that may halve them, so that a small request stays cheap beside many waiting pods.
        if self.names.len() >= 2 * self.waiting {
            self.names.retain(|pod, _| waits.of(*pod).is_some());
            self.waiting = self.names.len();
        }
        names.truncate(keeping::MAX_PODS / 4);
        self.asked = names.iter().map(|(pod, _)| *pod).collect();
        self.names.extend(names);
    }

    /// `None` once it is deleted.
    pub fn name_node(&mut self, machine: InstanceId, name: Option<NodeName>) {
        _ = match name {
            Some(name) => self.nodes.insert(machine, name),
            None => self.nodes.remove(&machine),
        };
    }

    pub fn node_of(&self, machine: &InstanceId) -> Option<&NodeName> {
        self.nodes.get(machine)
    }

    /// Right after the engine has given the event. `search` is the request that hand-over is on.
    pub fn note(
        &mut self,
        event: &EngineEvent,
        scale_ups: &ScaleUps,
        search: Option<&ScaleUpRequest>,
        now: Timestamp,
    ) {
        // Those of the group's raises that are so.
        let pods_of = |group: &GroupId, is_so: &dyn Fn(&Attempt) -> bool| -> Vec<PodKey> {
            let raises = scale_ups.iter().flat_map(|scale_up| {
                let attempts = scale_up
                    .attempts
                    .iter()
                    .filter(|attempt| attempt.group == *group && is_so(attempt));
                attempts.flat_map(|attempt| scale_up.request.keys(&attempt.pods))
            });
            raises.collect()
        };
        let searched_for = || {
            let pods = search.into_iter().flat_map(|request| &request.pods);
            pods.map(|pod| pod.key).collect()
        };
        let (mut text, mut reasons, mut repeat, mut nodes) =
            (event.to_string(), Vec::new(), None, Vec::new());
        let (step, pods) = match event {
            EngineEvent::Replied(decision) => {
                (text, reasons) = (
                    format!("cluster-autoscaler asked, and we {}", decision.headline()),
                    why(decision),
                );
                repeat = decision.hold.map(|hold| hold.cause.into());
                (if repeat.is_some() { "held" } else { "picked" }, self.asked.clone())
            }
            EngineEvent::Raised { group, after } => {
                text = text.split(", where we").next().unwrap_or_default().into();
                ("raised", pods_of(group, &|attempt| attempt.at >= after.at))
            }
            EngineEvent::Failed { failure, .. } if failure.diagnosis.direct => {
                ("failed", searched_for())
            }
            EngineEvent::Failed { group, failure, .. } => {
                repeat = Some("failed");
                let pods = pods_of(group, &Attempt::is_failing);
                if pods.is_empty() && now.after(failure.at) > NEWS_FOR {
                    return;
                }
                ("failed", pods)
            }
            EngineEvent::Lost { machine, .. } => {
                (repeat, nodes) = (Some("lost"), self.names_of(std::slice::from_ref(machine)));
                ("lost", Vec::new())
            }
            EngineEvent::Handover(Report { group, outcome }) => match outcome {
                // Its failure says as much.
                HandoverOutcome::NotLaunched { .. } => return,
                HandoverOutcome::Declined(_)
                | HandoverOutcome::Withdrawn { .. }
                | HandoverOutcome::NotWithdrawn { .. } => {
                    ("handover", pods_of(group, &Attempt::is_failing))
                }
                HandoverOutcome::Launched { .. } | HandoverOutcome::InDoubt => {
                    ("handover", searched_for())
                }
                HandoverOutcome::NotSent | HandoverOutcome::RankingAlone(_) => {
                    ("handover", self.asked.clone())
                }
            },
            EngineEvent::HandedOver { .. } => ("handover", self.asked.clone()),
            EngineEvent::Joined { machines, pods, .. } => {
                nodes = self.names_of(machines);
                ("joined", pods.clone())
            }
            EngineEvent::FellBack { machines, .. } => {
                let pods =
                    self.entries.back().map(|joined| joined.pods.clone()).unwrap_or_default();
                let line = StoryLine::once("fell-back", text, reasons, now);
                return self
                    .add(Entry { line, pods, nodes: self.names_of(machines), repeat }, None);
            }
            EngineEvent::Node { name, .. } => {
                nodes.push(name.as_ref().into());
                ("drain", Vec::new())
            }
            _ => return,
        };
        let mut pods: Vec<_> = pods.iter().filter_map(|pod| self.names.get(pod)).copied().collect();
        pods.sort_unstable();
        pods.dedup();
        // The cloud retries one group's launch again and again.
        let subject = match event {
            EngineEvent::Failed { group, .. } | EngineEvent::Lost { group, .. } => {
                Some(group.to_string())
            }
            _ => None,
        };
        self.add(
            Entry { line: StoryLine::once(step, text, reasons, now), pods, nodes, repeat },
            subject.as_deref(),
        );
    }

    fn add(&mut self, entry: Entry, subject: Option<&str>) {
        if entry.pods.is_empty()
            && entry.nodes.is_empty()
            && !["handover", "failed"].contains(&&*entry.line.step)
        {
            return;
        }
        let earlier = self.entries.iter_mut().rev().filter(|kept| kept.pods == entry.pods);
        let is_same = |kept: &&mut Entry| {
            kept.repeat == entry.repeat
                && entry.line.at.after(kept.line.last_at) < REPEATS_WITHIN
                && subject.is_none_or(|group| kept.line.text.split(' ').next() == Some(group))
        };
        if let Some(same) = earlier.take_while(|kept| kept.repeat.is_some()).find(is_same) {
            (same.line.times, same.line.last_at) = (same.line.times + 1, entry.line.at);
            return same.nodes.extend(entry.nodes);
        }
        self.entries.push_back(entry);
        self.trim();
    }

    fn names_of(&self, machines: &[InstanceId]) -> Vec<String> {
        let nodes =
            machines.iter().filter_map(|machine| self.nodes.get(machine)).map(AsRef::as_ref);
        nodes.chain(machines.iter().map(InstanceId::name)).map(str::to_owned).collect()
    }

    /// Those of any namespace that have had this [name](PodKey::of_name).
    pub fn namesakes_of(&self, name: PodKey) -> BTreeSet<PodKey> {
        let pods = self.entries.iter().flat_map(|entry| &entry.pods);
        pods.filter(|pod| pod.is_namesake_of(name)).copied().collect()
    }

    /// Oldest first. A node's story begins with that of the pods that it was bought for.
    pub fn story(&self, subject: &Subject<'_>) -> Vec<StoryLine> {
        let has = |entry: &Entry, pod: &PodKey| entry.pods.binary_search(pod).is_ok();
        let names = |entry: &Entry| matches!(subject, Subject::Node(name) if entry.nodes.iter().any(|node| node == name));
        let joined = self
            .entries
            .iter()
            .enumerate()
            .find(|(_, entry)| names(entry) && !entry.pods.is_empty());
        let incidents = matches!(subject, Subject::Incidents).then(|| self.incidents());
        let belongs = |(at, entry): &(usize, &Entry)| match subject {
            Subject::Pod(pod) => has(entry, pod),
            Subject::Node(_) => {
                names(entry)
                    || joined.is_some_and(|(until, joined)| {
                        *at < until && joined.pods.iter().any(|pod| has(entry, pod))
                    })
            }
            Subject::Incidents => incidents.as_ref().is_some_and(|incidents| incidents[*at]),
            Subject::Handovers => {
                !["picked", "held", "raised", "drain"].contains(&entry.line.step.as_str())
            }
        };
        self.entries
            .iter()
            .enumerate()
            .filter(belongs)
            .map(|(_, entry)| entry.line.clone())
            .collect()
    }
}

impl StoryLine {
    fn once(step: &str, text: String, reasons: Vec<String>, at: Timestamp) -> Self {
        Self { at, step: step.into(), text, reasons, times: 1, last_at: at }
    }
}

/// Why the pick won, and what stood against the others.
fn why(decision: &Decision) -> Vec<String> {
    let passed_over = |option: &&Ranked| {
        option.is_passed_over()
            && decision.hold.is_none()
            && !decision.picks.contains(&option.group)
    };
    let mut others = decision.ranking.iter().filter(passed_over);
    let named = others
        .by_ref()
        .take(MAX_REASONS)
        .map(|option| format!("{}: {}", option.group, option.reason()));
    let mut reasons: Vec<_> = decision.margin().into_iter().chain(named).collect();
    reasons.extend(
        Some(others.count())
            .filter(|more| *more > 0)
            .map(|more| format!("and {}", counted(more, "more option"))),
    );
    reasons
}

#[cfg(test)]
mod tests;
