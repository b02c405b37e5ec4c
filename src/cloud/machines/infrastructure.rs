//! What only a Cluster API Machine's infrastructure machine knows. The Machine gets its provider id
//! once it runs, and on AWS and GCP it never gets the cloud's error.

use std::collections::HashMap;

use kube::ResourceExt;
use kube::api::DynamicObject;
use spot_expander_core::model::Labels;

use super::api::Api;
use super::cluster_api::{Waiting, changed_at, unready};
use super::objects::{Certainty, Failure, text};
use crate::telemetry::ApiResult;

#[derive(Default)]
pub struct InfraMachine {
    pub launched: bool,
    /// It has a provider id, but only of a VM that the cloud could not start.
    pub is_stillborn: bool,
    pub failure: Option<Failure>,
}

/// By the names of the `waiting` Machines of one group, whose labels they share. One that doesn't
/// exist yet is left out.
pub async fn read(
    api: &Api,
    selector: &Labels,
    waiting: &[Waiting],
) -> ApiResult<HashMap<String, InfraMachine>> {
    let Some(Waiting { infrastructure: first, .. }) = waiting.first() else {
        return Ok(HashMap::new());
    };
    let objects = api.list_now(first.of_kind(), selector).await?;
    let objects: HashMap<_, _> = objects.iter().map(|object| (object.name_any(), object)).collect();
    let events =
        if first.kind == "GCPMachine" { api.warnings(&first.kind).await? } else { Vec::new() };
    let found = waiting.iter().filter_map(|Waiting { machine, infrastructure }| {
        let object = objects.get(&infrastructure.name)?;
        let stillborn = stillborn(object);
        let launched = text(&object.data, "/spec/providerID").is_some() && stillborn.is_none();
        let failure = unready(object, "InstanceReady").or_else(|| warned(object, &events));
        let is_stillborn = stillborn.is_some();
        let failure = stillborn.or(failure).filter(|_| !launched);
        Some((machine.clone(), InfraMachine { launched, is_stillborn, failure }))
    });
    Ok(found.collect())
}

/// Azure keeps a VM that it could not allocate. The provider then finds it, and calls it ready.
fn stillborn(object: &DynamicObject) -> Option<Failure> {
    text(&object.data, "/status/vmState").filter(|state| *state == "Failed")?;
    let said = unready(object, "VMRunning").map(|failure| failure.message);
    Some(Failure {
        at: changed_at(object)?,
        message: said.unwrap_or("provisioning-state-failed: Azure could not start the VM".into()),
        kind: Certainty::Failed,
    })
}

/// The GCP provider reports every error of a reconcile alike, whether or not it is the cloud's.
fn warned(object: &DynamicObject, events: &[k8s_openapi::api::core::v1::Event]) -> Option<Failure> {
    let own = events.iter().filter(|event| event.involved_object.uid == object.metadata.uid);
    let dated =
        own.filter_map(|event| Some((event.last_timestamp.as_ref()?.0, event.message.as_ref()?)));
    let (at, message) = dated.max()?;
    let kind = if message.contains("googleapi") { Certainty::Failed } else { Certainty::NotReady };
    Some(Failure { at, message: message.clone(), kind })
}
