//! Kubernetes Events, beside cluster-autoscaler's own.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use spot_expander_core::engine::{EngineEvent, KubeEvent};
use spot_expander_core::model::sanitize;

use super::Writer;
use super::client::TIMEOUT;

const COMPONENT: &str = "spot-expander";

impl Writer {
    pub async fn announce(&self, kube_event: &KubeEvent, event: &EngineEvent, now: Timestamp) {
        let about = self.subject(event);
        // Events about what has no namespace go in the default one.
        let api =
            Api::namespaced(self.client.clone(), about.namespace.as_deref().unwrap_or("default"));
        let created = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{COMPONENT}-")),
                ..Default::default()
            },
            involved_object: about,
            reason: Some(kube_event.reason.into()),
            type_: Some(if kube_event.warning { "Warning" } else { "Normal" }.into()),
            message: Some(sanitize(&event.to_string())),
            source: Some(EventSource { component: Some(COMPONENT.into()), host: None }),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            count: Some(1),
            ..Default::default()
        };
        self.call("events:create", TIMEOUT, api.create(&PostParams::default(), &created)).await;
    }

    fn subject(&self, event: &EngineEvent) -> ObjectReference {
        let named = |kind: &str, name: &str| ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(kind.into()),
            name: Some(name.into()),
            ..Default::default()
        };
        if let EngineEvent::Node { name, .. } = event {
            // As a kubelet's are, which is what `kubectl describe` looks for.
            return ObjectReference {
                uid: Some(name.as_ref().into()),
                ..named("Node", name.as_ref())
            };
        }
        self.autoscaler.lock().clone().unwrap_or_else(|| ObjectReference {
            namespace: Some(self.namespace.clone()),
            ..named("ConfigMap", super::status::NAME)
        })
    }
}
