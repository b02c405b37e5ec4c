//! Which machines have a Ready Node.

use std::{collections::HashSet, pin::pin, time::Duration};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    runtime::watcher::{self, Event, watcher},
};

use super::{Cluster, status};
use crate::model::InstanceId;

const ACTION: &str = "nodes:list,watch";
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// Nodes are large, and we keep one string of each.
const PAGE: u32 = 100;

impl Cluster {
    /// A broken watch forgets what it knew, so that a stale list can't time a good group out.
    pub async fn watch_nodes(self) {
        loop {
            if let Err(error) = self.follow_nodes().await {
                let code = match &error {
                    watcher::Error::InitialListFailed(cause)
                    | watcher::Error::WatchStartFailed(cause) => status(cause),
                    _ => None,
                };
                self.report(ACTION, code, &error);
            }
            self.store.update(|known| known.facts.ready = None);
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    async fn follow_nodes(&self) -> Result<(), watcher::Error> {
        let nodes = Api::<Node>::all(self.client.clone());
        let mut events = pin!(watcher(nodes, watcher::Config::default().page_size(PAGE)));
        let mut listed = HashSet::new();
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(node) => {
                    listed.extend(instance(&node).filter(|_| is_ready(&node)));
                }
                Event::InitDone => {
                    self.store.calls.succeeded(ACTION);
                    self.store
                        .update(|known| known.facts.ready = Some(std::mem::take(&mut listed)));
                }
                Event::Apply(node) => self.set_ready(&node, is_ready(&node)),
                Event::Delete(node) => self.set_ready(&node, false),
            }
        }
        Ok(())
    }

    fn set_ready(&self, node: &Node, ready: bool) {
        let Some(id) = instance(node) else { return };
        self.store.update(|known| {
            known
                .facts
                .ready
                .as_mut()
                .map(|all| if ready { all.insert(id) } else { all.remove(&id) })
        });
    }
}

fn instance(node: &Node) -> Option<InstanceId> {
    Some(node.spec.as_ref()?.provider_id.as_ref()?.to_lowercase().as_str().into())
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
