//! The reads and writes of a withdrawal.

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::json;
use spot_expander_core::handover::Step;
use spot_expander_core::model::{CallOutcome, GroupId, Machine, MachineDeployment};
use spot_expander_core::settings::WritePermit;

use super::adapter::Machines;
use super::api::Kind;
use super::flavour::Flavour;
use super::infrastructure::{self, InfraMachine};
use super::objects::{Found, is_behind, replicas, text};
use super::{cluster_api, gardener, marks};
use crate::cloud::Withdrawer;
use crate::kube::Access;
use crate::telemetry::{ApiError, ApiResult};

const MARK: &str = "machines:patch";
const LOWER: &str = "machinedeployments/scale:patch";

#[async_trait]
impl Withdrawer for Machines {
    fn marked(&self) -> Vec<GroupId> {
        let groups = self.groups.lock();
        groups
            .iter()
            .filter(|(_, found)| self.cache.has_marks(found))
            .map(|(id, _)| id.clone())
            .collect()
    }

    async fn deployment(&self, group: &GroupId) -> ApiResult<Option<MachineDeployment>> {
        let found = self.found(group).ok_or_else(gone)?;
        if found.pool.is_some() {
            return Ok(None);
        }
        let object = self.api.named(found.kind, &found.name).await?.ok_or_else(gone)?;
        let mut machines = self.api.list_now(self.flavour.machines(), &found.selector).await?;
        machines.retain(|machine| !is_leaving(machine));
        let waiting: Vec<_> = machines.iter().filter_map(cluster_api::waiting).collect();
        let infrastructure = infrastructure::read(&self.api, &found.selector, &waiting).await?;

        let owner =
            |machine: &DynamicObject| machine.owner_references().first().map(|set| set.uid.clone());
        let sets: BTreeSet<_> = machines.iter().map(owner).collect();
        let (rolling_out, min) = match self.flavour {
            Flavour::Gardener => (gardener::is_rolling_out(&object), None),
            Flavour::ClusterApi => (
                cluster_api::is_rolling_out(&object),
                Some(cluster_api::limit(&object, "min").unwrap_or(0)),
            ),
        };
        let generation = object.metadata.generation.unwrap_or_default();
        Ok(Some(MachineDeployment {
            group: group.clone(),
            replicas: replicas(&object),
            min,
            generation,
            resource_version: object.resource_version().ok_or_else(gone)?,
            // A new Machine takes a moment to be counted as up to date.
            observed: object.data["status"]["observedGeneration"] == generation
                && !is_behind(&object, "upToDateReplicas"),
            rolling_out: rolling_out || sets.len() > 1 || object.data["spec"]["paused"] == true,
            machines: machines
                .iter()
                .map(|machine| self.machine(machine, &found, &infrastructure))
                .collect(),
        }))
    }

    async fn write(
        &self,
        to: &MachineDeployment,
        step: &Step,
        permit: WritePermit,
    ) -> ApiResult<()> {
        let (machines, mark) = match step {
            Step::Mark(machines, mark) => (machines, Some(*mark)),
            Step::Unmark(machines) => (machines, None),
            Step::Lower { to: replicas } => {
                let found = self.found(&to.group).ok_or_else(gone)?;
                let scale = json!({"metadata": {"resourceVersion": to.resource_version}, "spec": {"replicas": replicas}});
                let kind = Kind { action: LOWER, ..found.kind };
                return self
                    .api
                    .patch(kind, &format!("{}/scale", found.name), &scale, permit)
                    .await;
            }
        };
        let (kind, patch) =
            (Kind { action: MARK, ..self.flavour.machines() }, marks::patch(self.flavour, mark));
        for name in machines {
            self.api.patch(kind, name.as_ref(), &patch, permit).await?;
        }
        Ok(())
    }

    async fn forbidden(&self) -> Vec<String> {
        let resources = match self.flavour {
            Flavour::Gardener => {
                ["machines.machine.sapcloud.io", "machinedeployments/scale.machine.sapcloud.io"]
            }
            Flavour::ClusterApi => {
                ["machines.cluster.x-k8s.io", "machinedeployments/scale.cluster.x-k8s.io"]
            }
        };
        let mut forbidden = Vec::new();
        for access in resources.map(|resource| Access::InOurNamespace("patch", resource)) {
            if self.api.cluster.allows(access).await == Some(false) {
                forbidden.push(access.to_string());
            }
        }
        forbidden
    }
}

impl Machines {
    /// Takes our marks off every Machine, and returns how many had one.
    pub async fn unmark_all(&self, permit: WritePermit) -> ApiResult<usize> {
        let kind = self.flavour.machines();
        if !self.api.has(kind).await? {
            return Ok(0);
        }
        let mut marked = self.api.list_now(kind, &[].into()).await?;
        marked.retain(|machine| marks::withdrawing(machine).is_some() && !is_leaving(machine));
        let (kind, patch) = (Kind { action: MARK, ..kind }, marks::patch(self.flavour, None));
        for machine in &marked {
            self.api.patch(kind, &machine.name_any(), &patch, permit).await?;
        }
        Ok(marked.len())
    }

    fn machine(
        &self,
        object: &DynamicObject,
        of: &Found,
        infrastructure: &HashMap<String, InfraMachine>,
    ) -> Machine {
        let (name, absent) = (object.name_any(), InfraMachine::default());
        let beneath = infrastructure.get(&name).unwrap_or(&absent);
        let failures = self.flavour.failure(object).into_iter().chain(beneath.failure.clone());
        Machine {
            name: name.as_str().into(),
            created: object.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            launched: beneath.launched
                || text(&object.data, "/spec/providerID").is_some() && !beneath.is_stillborn,
            // One that cluster-autoscaler acts on must not be hidden by another.
            failure: failures
                .filter_map(|failure| failure.read(of))
                .min_by_key(|failure| failure.lingers),
            marked: marks::is_marked(self.flavour, object),
            withdrawing: marks::withdrawing(object),
        }
    }
}

/// Gardener deletes one that is `Failed` by itself, and makes another.
fn is_leaving(machine: &DynamicObject) -> bool {
    machine.metadata.deletion_timestamp.is_some()
        || matches!(
            text(&machine.data, "/status/currentStatus/phase"),
            Some("Failed" | "Terminating")
        )
}

fn gone() -> ApiError {
    ApiError { action: LOWER, outcome: CallOutcome::Conflict, message: "the group is gone".into() }
}
