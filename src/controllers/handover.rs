//! Does the I/O of hand-overs, one at a time.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use spot_expander_core::handover::{Action, Input, Unsaved};
use spot_expander_core::model::CallOutcome;
use tokio::time::{sleep, timeout};

use super::Poller;
use super::holds::Holds;

/// Looks only at memory, so it can be frequent.
const CHECK_EVERY: Duration = Duration::from_millis(100);
/// Each try also lists pods, which an outage of the cloud must not turn into a flood.
const AFTER_FAILED_READ: Duration = Duration::from_secs(4);
const SAVE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(poller: Arc<Poller>, holds: Option<Arc<Holds>>) {
    let mut input = Input::Tick;
    loop {
        let (idle, written) =
            (matches!(input, Input::Tick), matches!(input, Input::Written(Ok(_))));
        let action = poller.store.update(|engine| engine.step_handover(input, Timestamp::now()));
        input = Input::Tick;
        match action {
            Some(action) => input = perform(action, &poller, holds.as_deref()).await,
            // A launch that brought nothing has told us so, and the next can follow at once.
            None if written => {}
            None if idle => sleep(CHECK_EVERY).await,
            None => poller.limiter.pause(poller.cloud.round()).await,
        }
    }
}

async fn perform(action: Action, poller: &Poller, holds: Option<&Holds>) -> Input {
    let Poller { cloud, store, limiter, .. } = poller;
    match action {
        Action::Read(groups) => {
            let pending = match holds {
                Some(holds) => holds.cluster.pending_pods().await,
                None => Ok(None),
            };
            if let Ok(pending) = pending
                && poller.read_groups(&groups).await.is_ok()
            {
                return Input::Read(pending.map(|pods| pods.into_keys().collect()));
            }
            limiter.pause(AFTER_FAILED_READ).await;
            Input::Tick
        }
        Action::Save => Input::Saved(match (timeout(SAVE_TIMEOUT, store.save()).await, holds) {
            (Ok(Ok(())), Some(holds)) if !holds.sync().await => Err(Unsaved::Holds),
            (Ok(Ok(())), _) => Ok(()),
            _ => Err(Unsaved::State),
        }),
        Action::Raise(raise) => {
            Input::Written(match store.permit().and_then(|permit| cloud.scaler(permit)) {
                Some(scaler) => {
                    limiter.heed(scaler.raise(&raise).await).map_err(|error| error.outcome)
                }
                None => Err(CallOutcome::Denied),
            })
        }
    }
}
