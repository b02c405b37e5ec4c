//! Creates Kubernetes Events. Those that come while the API server is slow are dropped.

use std::sync::Arc;

use spot_expander_core::engine::Engine;
use spot_expander_core::model::{GroupId, InstanceId};
use spot_expander_core::pick::HoldCause;
use spot_expander_core::record::{Decision, EngineEvent, KubeEvent, Throttle};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use crate::clock;
use crate::kube::{About, Cluster, Writer};
use crate::store::Store;

struct Announcer<'a> {
    writer: Writer,
    store: &'a Store,
    throttle: &'a mut Throttle,
}

pub async fn run(cluster: Cluster, store: Arc<Store>, mut events: Receiver<EngineEvent>) {
    let mut throttle = Throttle::default();
    loop {
        let event = match events.recv().await {
            Ok(event) => event,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        if let Some(permit) = store.permit() {
            Announcer { writer: cluster.writer(permit), store: &store, throttle: &mut throttle }
                .tell(&event)
                .await;
        }
    }
}

impl Announcer<'_> {
    async fn tell(&mut self, event: &EngineEvent) {
        let is_standby = self.store.read(Engine::is_standby);
        let about = match event {
            EngineEvent::Node { name, .. } => About::Node(name),
            // Both replicas read of the rest.
            _ if is_standby => return,
            _ => About::Autoscaler,
        };
        if let Some(kind) = event.kube_event() {
            self.send(&kind, about, &event.to_string()).await;
        }
        match event {
            EngineEvent::Replied(decision) => self.held(decision).await.unwrap_or_default(),
            EngineEvent::FellBack { group, machines } => self.fell_back(group, machines).await,
            _ => {}
        }
    }

    async fn held(&mut self, decision: &Decision) -> Option<()> {
        let hold = decision.hold.filter(|hold| hold.cause == HoldCause::WaitingForSpot)?;
        let pods: Vec<_> = self.store.read(|engine| {
            let waits = engine.state().waits();
            let is_held = |pod| waits.of(pod).is_some_and(|wait| wait.asked_at >= decision.at);
            let pods = engine.pending().iter().filter(|(pod, _)| is_held(*pod));
            pods.filter_map(|(_, pod)| pod.identity.clone()).collect()
        });
        let text = format!("cluster-autoscaler was told to buy no node for now: {}", hold.cause);
        for pod in &pods {
            self.send(&KubeEvent::held(pod.key()), About::Pod(pod), &text).await;
        }
        Some(())
    }

    async fn fell_back(&mut self, group: &GroupId, machines: &[InstanceId]) {
        for machine in machines {
            let Some(node) = self.store.journal.lock().node_of(machine).cloned() else { continue };
            let text = format!(
                "bought on demand in {group}, as spot had failed; see `spot-expander explain --node {node}`"
            );
            self.send(&KubeEvent::fallback(&node), About::Node(&node), &text).await;
        }
    }

    async fn send(&mut self, kind: &KubeEvent, about: About<'_>, text: &str) {
        let now = clock::now();
        if self.throttle.admits(kind, now) {
            self.writer.announce(kind, about, text, now).await;
        }
    }
}
