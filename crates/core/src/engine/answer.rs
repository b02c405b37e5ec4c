//! What a request is answered with, and what it leaves to be followed.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::{Decision, Engine, EngineEvent, Leadership};
use crate::model::{Candidate, GroupId, PodSet, ScaleUpRequest};
use crate::pick::{Demotion, HoldCause, Ranked};
use crate::settings::HandoverMode;
use crate::state::{Attempt, MAX_OPTIONS, Outcome, ScaleUp};

const MAX_DECISIONS: usize = 50;
const MAX_LOGGED_OPTIONS: usize = 10_000;

impl Engine {
    pub fn answer(&mut self, mut request: ScaleUpRequest, now: Timestamp) -> Arc<Decision> {
        request.candidates.iter_mut().for_each(|option| _ = option.pods.optimize());
        request
            .candidates
            .iter()
            .for_each(|option| self.state.labels.note(&option.template.labels));
        self.leadership.take_if(|role| *role != Leadership::Leader);
        let asked = request.pods.iter().map(|pod| pod.key).collect();
        if self.state.cancel_unsent(&asked, false) {
            self.events.push(EngineEvent::RaiseCancelled);
        }
        self.state.asked_at = self.settings.handover.enabled.then_some(now);
        self.state.waits.asked(&request, &self.state.groups, &self.settings, now);

        let mut ranking = self.picker(now).rank(&request);
        let hands_over = self.settings.handover_mode() == HandoverMode::On;
        if hands_over
            && self.state.autoscaler.honours_holds()
            && !self.state.autoscaler.counts_our_nodes()
        {
            self.follow_replacements(&request, &ranking, now);
        }
        let upcoming = self.picker(now).upcoming(&request);
        let reply = self.picker(now).reply(&mut ranking, &request, &upcoming);
        let cause = reply
            .as_ref()
            .err()
            .filter(|_| !self.settings.writes.is_read_only())
            .map(|hold| hold.cause);
        let repeated = self
            .decisions
            .pop_front_if(|last| cause.is_some() && last.hold.map(|hold| hold.cause) == cause);
        let decision = Arc::new(Decision {
            times: repeated.map_or(1, |last| last.times + 1),
            at: now,
            pods: request.pods.len(),
            ranking,
            hold: reply.as_ref().err().copied(),
            picks: reply.into_iter().flatten().map(|one| one.group).collect(),
            observed: self.settings.writes.is_read_only(),
            raised: None,
        });

        let named = decision.reply().map(|one| one.group.clone()).collect();
        let named = request.with_similar(named, self.state.autoscaler.balancing.as_ref());
        self.notice_balanced_markets(&named, &request, &decision.ranking);
        let held = if hands_over && named.is_empty() {
            unserved(&request, &decision.ranking) - upcoming.hosted
        } else {
            PodSet::new()
        };
        if !named.is_empty() || !held.is_empty() {
            let answered = request.keys(&request.placed_by(&named));
            self.state.waits.answered(&answered);
            let answered: HashSet<_> = answered.into_iter().collect();
            if self.state.cancel_unsent(&answered, true) {
                self.events.push(EngineEvent::RaiseCancelled);
            }
            self.state.supersede(&answered, &request, now);
            let scale_up = self.scale_up(request, &decision.ranking, &named, now);
            self.state.scale_ups.add(ScaleUp { named, held, ..scale_up });
        }
        self.log(&decision);
        decision
    }

    /// From 1.36, cluster-autoscaler asks about the pods of lost machines while the cloud replaces
    /// them. That is then a raise like any other, to hold for and to hand over.
    fn follow_replacements(
        &mut self,
        request: &ScaleUpRequest,
        ranking: &[Ranked],
        now: Timestamp,
    ) {
        let Some(best) = ranking.first() else { return };
        if !self.state.groups.values().any(|tracked| tracked.losses.awaits_pods()) {
            return;
        }
        let hosted = self.picker(now).upcoming(request).hosted;
        let replacements = self.state.groups.values_mut().filter_map(|tracked| {
            let option = request.candidate(&tracked.group.id);
            // A group is not offered at its maximum, or while many of its nodes are missing.
            let (pods, nodes) =
                option.map_or((&best.pods, best.nodes), |option| (&option.pods, option.nodes));
            let each = request.work(pods) / f64::from(nodes * tracked.group.weight());
            let mut attempt = tracked.losses.take_replacement(now)?;
            attempt.pods = pods - &hosted;
            attempt.work = (each * f64::from(attempt.nodes)).min(request.work(&attempt.pods));
            (!attempt.pods.is_empty()).then_some(attempt)
        });
        for attempt in replacements.collect::<Vec<_>>() {
            let id = attempt.group.clone();
            let scale_up = self.scale_up(request.clone(), ranking, &[], now);
            self.state.scale_ups.add(ScaleUp { attempts: vec![attempt], ..scale_up });
            self.recall_failure(&id, now);
        }
    }

    fn scale_up(
        &self,
        mut request: ScaleUpRequest,
        ranking: &[Ranked],
        named: &[GroupId],
        now: Timestamp,
    ) -> ScaleUp {
        let spot_failed = self.picker(now).spot_has_failed(&request, ranking);
        keep_useful_options(&mut request, ranking, named);
        self.restore_options(&mut request);
        for candidate in &mut request.candidates {
            candidate.template.labels.retain(|label, _| self.settings.reads_label(label));
        }
        ScaleUp { spot_failed, ..ScaleUp::new(Arc::new(request), &self.state.groups, now) }
    }

    /// Cluster-autoscaler takes a group for unhealthy while many nodes that it didn't ask for are
    /// booting there. So a raise of ours can hide the very group that the next pods need.
    fn restore_options(&self, request: &mut ScaleUpRequest) {
        // Without its flags, only an offer tells us that the group is under its maximum.
        let scale_ups =
            self.state.scale_ups.0.iter().rev().filter(|_| self.state.autoscaler.maxima.is_some());
        for earlier in scale_ups {
            let ours = earlier
                .attempts
                .iter()
                .filter(|one| one.ours.is_some() && one.outcome == Outcome::Pending);
            for Attempt { group, .. } in ours {
                if request.candidate(group).is_none() {
                    let option = request.carried_over(&earlier.request, group);
                    request.candidates.splice(..0, option);
                }
            }
        }
    }

    /// Says once that a pick of spot lets cluster-autoscaler buy on-demand too.
    fn notice_balanced_markets(
        &mut self,
        named: &[GroupId],
        request: &ScaleUpRequest,
        ranking: &[Ranked],
    ) {
        let balancing = self.state.autoscaler.balancing.as_ref().filter(|_| !self.balances_markets);
        let Some((balancing, spot)) = balancing.zip(ranking.first().filter(|best| best.is_spot()))
        else {
            return;
        };
        let labels = |one: &Ranked| {
            request.candidate(&one.group).map(|option: &Candidate| &option.template.labels)
        };
        let mut on_demand =
            ranking.iter().filter(|one| !one.is_spot() && named.contains(&one.group));
        let similar = |one: &&Ranked| {
            labels(spot).zip(labels(one)).is_some_and(|(a, b)| balancing.are_similar(a, b))
        };
        if let Some(on_demand) = on_demand.find(similar) {
            self.balances_markets = true;
            self.events.push(EngineEvent::BalancesMarkets {
                spot: spot.group.clone(),
                on_demand: on_demand.group.clone(),
            });
        }
    }

    fn log(&mut self, decision: &Arc<Decision>) {
        self.decisions.truncate(MAX_DECISIONS - 1);
        self.decisions.push_front(Arc::clone(decision));
        while self.decisions.len() > 1
            && self.decisions.iter().map(|kept| kept.ranking.len()).sum::<usize>()
                > MAX_LOGGED_OPTIONS
        {
            self.decisions.pop_back();
        }
        self.events.push(EngineEvent::Replied(Arc::clone(decision)));
    }
}

/// The pods that a hold keeps from cluster-autoscaler for a raise of ours. Where a zonal one may go
/// depends on nodes that it doesn't count, so its options are no guide for those.
fn unserved(request: &ScaleUpRequest, ranking: &[Ranked]) -> PodSet {
    let for_our_sake = |option: &&Ranked| {
        matches!(
            option.demotion,
            Some(Demotion::Held(HoldCause::NodesComing | HoldCause::JustRaised))
        )
    };
    ranking.iter().filter(for_our_sake).fold(PodSet::new(), |all, option| all | &option.pods)
        & request.pods_where(|pod| !pod.zonal && !pod.placeholder)
}

/// Leaves the best options and the best fallbacks, and after those the others that were named.
fn keep_useful_options(request: &mut ScaleUpRequest, ranking: &[Ranked], named: &[GroupId]) {
    let fallbacks = ranking.iter().filter(|option| !option.is_spot()).take(MAX_OPTIONS / 4);
    let mut useful = BTreeSet::new();
    for option in fallbacks.chain(ranking) {
        if useful.len() < MAX_OPTIONS {
            useful.insert(&option.group);
        }
    }
    let named: BTreeSet<_> = named.iter().collect();
    request
        .candidates
        .retain(|option| useful.contains(&option.group) || named.contains(&option.group));
    request.candidates.sort_by_key(|option| !useful.contains(&option.group));
    request.candidates.shrink_to_fit();
}
