//! What a request is answered with, and what it leaves to be followed.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Call, Engine};
use crate::handover::{HandoverOutcome, Report, Verdict};
use crate::model::timing::REPLY_MARGIN;
use crate::model::{Candidate, GroupId, PendingPod, ScaleUpRequest, TimestampExt};
use crate::pick::{Hold, HoldCause, Picker, Ranked, spot_has_failed};
use crate::record::{Decision, EngineEvent};
use crate::settings::HandoverMode;
use crate::state::{GroupState, MAX_OPTIONS, ScaleUp, State};

/// What we would reply now.
struct Draft {
    ranking: Vec<Ranked>,
    reply: Result<Vec<GroupId>, Hold>,
}

impl Engine {
    /// Answers at once, so with hand-over on this may be a hold.
    pub fn answer(&mut self, request: ScaleUpRequest, now: Timestamp) -> Arc<Decision> {
        let call = self.asked(request, now, now);
        let draft = self.draft(&call, now);
        self.decide(&call, draft, now)
    }

    pub fn asked(
        &mut self,
        mut request: ScaleUpRequest,
        answer_by: Timestamp,
        now: Timestamp,
    ) -> Call {
        for option in &mut request.candidates {
            option.pods.optimize();
            self.state.labels.note(&option.template.labels);
        }
        if self.is_standby() {
            self.leadership_read(None, now);
        }
        // The process before us may have held these pods, or launched for them. A search would do
        // either a second time.
        let is_inherited =
            !std::mem::replace(&mut self.was_asked, true) && !self.state.waits.is_empty();
        self.state.waits.asked(&request, &self.state.groups, &self.settings, now);
        let request = Arc::new(request);
        // Nothing waits for a placeholder, so it is worth no spare machine.
        let is_urgent = request.pods.iter().any(PendingPod::is_real);
        if is_urgent && !is_inherited && self.settings.handover_mode() == HandoverMode::On {
            let picker = Picker { state: &self.state, settings: &self.settings, now };
            self.handover.asked(picker, &request, answer_by);
        } else {
            self.handover.end(now);
        }
        Call { request, answer_by }
    }

    /// When a time limit next gives [`reply`](Self::reply) something new to go by.
    pub fn next_look(&self, call: &Call, now: Timestamp) -> Timestamp {
        self.handover.next_limit(now).map_or(call.answer_by, |limit| limit.min(call.answer_by))
    }

    /// `None` while hand-over is searching and the call can wait. Try again after each of its
    /// actions, and at the [next look](Self::next_look).
    pub fn reply(&mut self, call: &Call, now: Timestamp) -> Option<Arc<Decision>> {
        let draft = self.draft(call, now);
        let is_searching =
            draft.reply.as_ref().is_err_and(|hold| hold.cause == HoldCause::Searching);
        (!is_searching || now >= call.answer_by).then(|| self.decide(call, draft, now))
    }

    /// Cluster-autoscaler has stopped waiting, and chooses without us. A search that went on would
    /// launch for pods that have their nodes coming.
    pub fn abandon(&mut self, call: &Call, now: Timestamp) {
        if self.is_searching_for(call) {
            self.handover.end(now);
        }
    }

    fn draft(&mut self, call: &Call, now: Timestamp) -> Draft {
        if now >= call.answer_by.plus(REPLY_MARGIN) {
            self.abandon(call, now);
        }
        let mut ranking = self.picker(now).rank(&call.request);
        let reply = self.picker(now).reply(&mut ranking, &call.request).and_then(|winners| {
            let winners = if self.is_searching_for(call) {
                match self.step_search(&mut ranking, Some(call.answer_by), now) {
                    Verdict::Rank => self.picker(now).winners(&ranking, &call.request),
                    Verdict::Name(group) => return Ok(vec![group]),
                    Verdict::Searching { until } => {
                        return Err(Hold { cause: HoldCause::Searching, until });
                    }
                }
            } else {
                winners
            };
            Ok(winners.into_iter().map(|winner| winner.group).collect())
        });
        Draft { ranking, reply }
    }

    /// Of calls that overlap, only the latest has the search.
    fn is_searching_for(&self, call: &Call) -> bool {
        self.handover.request().is_some_and(|request| Arc::ptr_eq(request, &call.request))
    }

    fn decide(
        &mut self,
        call: &Call,
        Draft { ranking, reply }: Draft,
        now: Timestamp,
    ) -> Arc<Decision> {
        let (request, observed) = (&*call.request, self.settings.writes.is_read_only());
        let hold = reply.as_ref().err().copied();
        // What our placeholders save is counted with their drain.
        let is_measured =
            !observed && hold.is_none() && request.pods.iter().any(PendingPod::is_real);
        let places = is_measured.then(|| self.expanders.places(request, &ranking));
        let decision = self.record.replied(
            request,
            Decision {
                places_without_us: places.unwrap_or_default(),
                agreed: false,
                times: 1,
                at: now,
                pods: request.pods.len(),
                ranking,
                hold,
                picks: reply.unwrap_or_default(),
                observed,
                raised: None,
            },
        );
        self.follow_reply(request, &decision, now);
        if self.is_searching_for(call) {
            self.settle_search(&decision, now);
        } else if self.settings.handover_mode() == HandoverMode::DryRun {
            let best = decision.best().and_then(|best| self.state.groups.get(&best.group));
            let launchable = best.filter(|tracked| self.may_launch_in(tracked, now).is_ok());
            let report = |tracked: &GroupState| Report {
                group: tracked.group.id.clone(),
                outcome: HandoverOutcome::NotSent,
            };
            self.record.tell_all(launchable.map(report).map(EngineEvent::Handover));
        }
        decision
    }

    fn settle_search(&mut self, decision: &Decision, now: Timestamp) {
        if decision.hold.is_some_and(|hold| hold.cause == HoldCause::Searching) {
            return self.handover.held();
        }
        let summary = self.handover.end(now).filter(|summary| summary.failed_launches > 0);
        if let Some((summary, best)) = summary.zip(decision.best().filter(|best| best.is_usable()))
        {
            self.record.tell(EngineEvent::HandedOver {
                group: best.group.clone(),
                failed_launches: summary.failed_launches,
                after: summary.took,
            });
        }
    }

    /// Opens a scale-up, to see what cluster-autoscaler makes of the reply.
    fn follow_reply(&mut self, request: &ScaleUpRequest, decision: &Decision, now: Timestamp) {
        let named = decision.reply().map(|option| option.group.clone()).collect();
        let named = request.with_similar(named, self.state.autoscaler.balancing.as_ref());
        self.notice_balanced_markets(&named, request, &decision.ranking);
        if named.is_empty() {
            return;
        }
        self.state.scale_ups.add(ScaleUp {
            asked_at: now,
            spot_failed: spot_has_failed(&self.state, request, &decision.ranking, now),
            request: Arc::new(useful_options(request, &decision.ranking, &named)),
            named,
            attempts: Vec::new(),
        });
        let State { launches, groups, scale_ups, autoscaler, .. } = &mut self.state;
        if let [pick] = &decision.picks[..]
            && let Some((machine, tracked)) = launches.named(pick).zip(groups.get(pick))
            && tracked.group.lists(&machine)
            && tracked.group.size.surplus() == 0
        {
            scale_ups.adopt(&tracked.group, &machine, autoscaler.balancing.is_some());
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
        let labels = |ranked: &Ranked| {
            request.candidate(&ranked.group).map(|option: &Candidate| &option.template.labels)
        };
        let mut on_demand =
            ranking.iter().filter(|ranked| !ranked.is_spot() && named.contains(&ranked.group));
        let similar = |ranked: &&Ranked| {
            labels(spot).zip(labels(ranked)).is_some_and(|(a, b)| balancing.are_similar(a, b))
        };
        if let Some(on_demand) = on_demand.find(similar) {
            self.balances_markets = true;
            self.record.tell(EngineEvent::BalancesMarkets {
                spot: spot.group.clone(),
                on_demand: on_demand.group.clone(),
            });
        }
    }
}

/// The best options and the best fallbacks, and after those the others that were named.
fn useful_options(
    request: &ScaleUpRequest,
    ranking: &[Ranked],
    named: &[GroupId],
) -> ScaleUpRequest {
    let fallbacks = ranking.iter().filter(|option| !option.is_spot()).take(MAX_OPTIONS / 4);
    let mut useful = BTreeSet::new();
    for option in fallbacks.chain(ranking) {
        if useful.len() < MAX_OPTIONS {
            useful.insert(&option.group);
        }
    }
    let named: BTreeSet<_> = named.iter().collect();
    let kept = (request.candidates.iter())
        .filter(|option| useful.contains(&option.group) || named.contains(&option.group));
    let bare = |option: &Candidate| Candidate {
        pods: option.pods.clone(),
        ..Candidate::new(option.group.clone(), option.nodes)
    };
    let mut candidates: Vec<_> = kept.map(bare).collect();
    candidates.sort_by_key(|option| !useful.contains(&option.group));
    ScaleUpRequest { pods: request.pods.clone(), candidates }
}
