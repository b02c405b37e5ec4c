//! Cluster-autoscaler's release and flags, from its pod.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::Api;
use spot_expander_core::model::{CommandLine, PodName};

use super::{Cluster, within};
use crate::timeouts;

impl Cluster {
    pub async fn read_autoscaler(&self, pod: &PodName) -> Option<CommandLine> {
        let namespace = pod.namespace.as_ref().unwrap_or(&self.namespace);
        let api = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let pod = self.call("pods:get", timeouts::AUTOSCALER_POD, api.get(&pod.name)).await?;
        let containers = &pod.spec.as_ref()?.containers;
        let line = containers.iter().map(command_line).find(CommandLine::is_autoscaler)?;
        line.status_name().clone_into(&mut self.status_name.lock());
        Some(line)
    }

    /// Its leader's pod. Without the permission we know of none.
    pub async fn lease_holder(&self, lease: &str) -> Option<String> {
        let read = within(timeouts::KUBE_OPTIONAL, self.own::<Lease>().get_opt(lease)).await;
        let lease = self.health.record_optional("leases:get cluster-autoscaler", read).ok()??;
        lease.spec?.holder_identity.filter(|holder| !holder.is_empty())
    }
}

pub(super) fn command_line(container: &Container) -> CommandLine {
    let arguments = container.command.iter().chain(&container.args).flatten();
    let mut line = CommandLine::new(container.image.as_deref().unwrap_or_default(), arguments);
    line.mounts =
        container.volume_mounts.iter().flatten().map(|mount| mount.mount_path.clone()).collect();
    let is_setting =
        |name: &str| name.starts_with("AZURE_ENABLE_") || name.starts_with("AZURE_VMSS_");
    line.variables = (container.env.iter().flatten())
        .filter(|variable| is_setting(&variable.name))
        .map(|variable| (variable.name.clone(), variable.value.clone().unwrap_or_default()))
        .collect();
    line
}
