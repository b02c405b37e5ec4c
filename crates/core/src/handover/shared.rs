//! The holds as they are kept in the cluster, for a new pod and for the other replica.
//!
//! They belong to the process that cluster-autoscaler asked last. Only that one stores them, and it
//! must do so before each raise, so no two processes ever write to a group.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{PodSet, ScaleUpRequest, TimestampExt};
use crate::state::{Attempt, Raises, ScaleUp, State};

/// Keeps them well within a config map's megabyte. The newest raises come first.
const MAX_PODS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedHolds {
    asked_at: Option<Timestamp>,
    raises: Raises,
    scale_ups: Vec<ScaleUp>,
}

impl SharedHolds {
    /// Takes them in. Returns false if another process has been asked since this one was.
    pub fn merge_into(self, state: &mut State) -> bool {
        state.raises.adopt(self.raises);
        let ours = &mut state.scale_ups.0;
        let raises = |scale_up: &ScaleUp| {
            scale_up.attempts.iter().map(|attempt| (attempt.at, attempt.nodes)).collect::<Vec<_>>()
        };
        for theirs in self.scale_ups {
            match ours.iter_mut().find(|known| known.asked_at == theirs.asked_at) {
                Some(known) if known.adopted && raises(known) != raises(&theirs) => *known = theirs,
                Some(_) => {}
                None => ours.push(theirs),
            }
        }
        let displaced = self.asked_at > state.asked_at;
        for scale_up in ours {
            scale_up.overtaken |= displaced;
        }
        !displaced
    }

    pub fn of(state: &State, now: Timestamp) -> Self {
        let (mut pods, longest) = (0, state.autoscaler.flags.max_node_provision_time);
        let holds = |attempt: &Attempt| {
            attempt.ours.is_some() && !attempt.is_void() && now.after(attempt.at) < longest
        };
        let holding =
            state.scale_ups.0.iter().rev().filter(|scale_up| scale_up.attempts.iter().any(holds));
        let scale_ups = holding.map(|scale_up| ScaleUp {
            request: Arc::new(ScaleUpRequest {
                pods: scale_up.request.pods.clone(),
                candidates: (scale_up.request.candidates.iter())
                    .filter(|option| {
                        scale_up.attempts.iter().any(|one| holds(one) && one.group == option.group)
                    })
                    .cloned()
                    .collect(),
            }),
            sizes: [].into(),
            held: PodSet::new(),
            attempts: scale_up.attempts.iter().filter(|attempt| holds(attempt)).cloned().collect(),
            adopted: true,
            ..scale_up.clone()
        });
        let scale_ups = scale_ups.filter(|scale_up| {
            let fits = pods + scale_up.request.pods.len() <= MAX_PODS;
            pods += if fits { scale_up.request.pods.len() } else { 0 };
            fits
        });
        Self {
            asked_at: state.asked_at,
            raises: state.raises.clone(),
            scale_ups: scale_ups.collect(),
        }
    }
}
