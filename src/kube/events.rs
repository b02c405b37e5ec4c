//! Kubernetes Events, beside cluster-autoscaler's own. They go to the core API: kube's recorder
//! writes to `events.k8s.io`, which cluster-autoscaler's role doesn't allow.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use spot_expander_core::model::{NodeName, sanitize};
use spot_expander_core::record::{KubeEvent, PodIdentity};

use super::Writer;

const COMPONENT: &str = "spot-expander";

#[derive(Clone, Copy)]
pub enum About<'a> {
    Autoscaler,
    Node(&'a NodeName),
    Pod(&'a PodIdentity),
}

impl Writer {
    pub async fn announce(
        &self,
        kube_event: &KubeEvent,
        about: About<'_>,
        text: &str,
        now: Timestamp,
    ) {
        let about = self.subject(about);
        // Events about what has no namespace go in the default one.
        let namespace = about.namespace.clone().unwrap_or("default".into());
        let api = Api::namespaced(self.client.clone(), &namespace);
        let created = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{COMPONENT}-")),
                ..Default::default()
            },
            involved_object: about,
            reason: Some(kube_event.reason.into()),
            type_: Some(if kube_event.warning { "Warning" } else { "Normal" }.into()),
            message: Some(sanitize(text)),
            source: Some(EventSource { component: Some(COMPONENT.into()), host: None }),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            count: Some(1),
            ..Default::default()
        };
        self.attempt("events:create", &namespace, api.create(&PostParams::default(), &created))
            .await;
    }

    fn subject(&self, about: About<'_>) -> ObjectReference {
        let named = |kind: &str, name: &str| ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(kind.into()),
            name: Some(name.into()),
            ..Default::default()
        };
        match about {
            // As a kubelet's are, which is what `kubectl describe` looks for.
            About::Node(name) => {
                ObjectReference { uid: Some(name.as_ref().into()), ..named("Node", name.as_ref()) }
            }
            About::Pod(pod) => ObjectReference {
                namespace: Some(pod.name.namespace.to_string()),
                uid: Some(pod.uid.clone()),
                ..named("Pod", &pod.name.name)
            },
            // Its own Events are there, and its pod's would be hard to find after a rollout.
            About::Autoscaler => ObjectReference {
                namespace: Some(self.namespace.clone()),
                ..named("ConfigMap", &self.status_name())
            },
        }
    }
}
