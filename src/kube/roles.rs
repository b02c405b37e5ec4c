//! Deletes what an operator applied from deploy/ for our optional features.

use kube::Api;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind};

use super::Writer;
use crate::telemetry::ApiResult;
use crate::timeouts;

const RBAC: &str = "rbac.authorization.k8s.io";
const OF_CLUSTER: &[&str] = &["plan", "mark", "drain", "surge"];
const OF_NAMESPACE: &[&str] =
    &["config", "mark", "drain", "ledger", "publisher", "machines", "withdrawals"];
/// Each binding goes before its role.
const OBJECTS: [Objects; 5] = [
    Objects { group: RBAC, kind: "RoleBinding", names: OF_NAMESPACE },
    Objects { group: RBAC, kind: "Role", names: OF_NAMESPACE },
    Objects { group: RBAC, kind: "ClusterRoleBinding", names: OF_CLUSTER },
    Objects { group: RBAC, kind: "ClusterRole", names: OF_CLUSTER },
    Objects { group: "scheduling.k8s.io", kind: "PriorityClass", names: &["placeholder"] },
];

struct Objects {
    group: &'static str,
    kind: &'static str,
    /// Each follows `spot-expander-`.
    names: &'static [&'static str],
}

impl Writer {
    /// Those of the cluster too, unless `only_namespace`. Returns how many there were.
    pub async fn delete_roles(&self, only_namespace: bool) -> ApiResult<usize> {
        let (mut deleted, params) = (0, DeleteParams::default());
        for Objects { group, kind, names } in OBJECTS {
            let (resource, client) = (
                ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind)),
                self.client.clone(),
            );
            let api: Api<DynamicObject> = match kind {
                "Role" | "RoleBinding" => Api::namespaced_with(client, &self.namespace, &resource),
                _ if only_namespace => continue,
                _ => Api::all_with(client, &resource),
            };
            for name in names.iter().map(|end| format!("spot-expander-{end}")) {
                let done = self
                    .attempt_optional(
                        "roles:delete",
                        timeouts::KUBE_CALL,
                        api.delete(&name, &params),
                    )
                    .await?;
                deleted += usize::from(done.is_some());
            }
        }
        Ok(deleted)
    }
}
