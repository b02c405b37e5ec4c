//! Managed instance groups into the model.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};
use google_cloud_compute_v1::model::managed_instance::InstanceStatus;
use google_cloud_compute_v1::model::{InstanceGroupManager, ManagedInstance};
use parking_lot::Mutex;
use spot_expander_core::model::{GroupId, InstanceId, Launch, NodeGroup, Size};

use super::api::Api;
use super::discovery::{Address, LIST, Listed};
use super::templates::Templates;
use crate::cloud::keep;
use crate::telemetry::ApiResult;

pub const GET: &str = "compute.instanceGroupManagers.get";
const AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Groups {
    pub templates: Templates,
    stable: Mutex<HashMap<GroupId, Machines>>,
}

#[derive(Clone)]
struct Machines {
    running: BTreeSet<InstanceId>,
    read_at: Instant,
}

pub async fn in_zone(api: &Api, project: &str, zone: &str) -> ApiResult<Vec<InstanceGroupManager>> {
    let mut all = Vec::new();
    let page = |token| {
        api.managers.list().set_project(project).set_zone(zone).set_page_token(token).send()
    };
    api.pages(LIST, page, |page| {
        all.extend(page.items);
        page.next_page_token
    })
    .await?;
    Ok(all)
}

impl Groups {
    pub async fn translate_all(&self, api: &Api, found: Vec<Listed>) -> Vec<NodeGroup> {
        self.stable
            .lock()
            .retain(|_, machines| machines.read_at.elapsed() < keep::SETTLED_MACHINES);
        let groups = stream::iter(found).map(|listed| self.translate(api, listed));
        groups.buffered(AT_ONCE).collect().await
    }

    async fn translate(&self, api: &Api, Listed { id, address, manager }: Listed) -> NodeGroup {
        let desired = manager.target_size.unwrap_or(0).max(0).unsigned_abs();
        let stable = manager.status.as_ref().and_then(|status| status.is_stable) == Some(true);
        let cached = self.stable.lock().remove(&id);
        let just_read = |running| Machines { running, read_at: Instant::now() };
        let instances = match cached {
            Some(ref machines) if stable && machines.running.len() == desired as usize => cached,
            _ if desired == 0 => Some(just_read(BTreeSet::new())),
            // An error leaves this group's machines as they were, and other groups alone.
            _ => instances(api, &address).await.ok().map(just_read).or(cached),
        };
        self.stable.lock().extend(instances.clone().map(|read| (id.clone(), read)));

        // New machines come from the version that has no size of its own.
        let current = manager.versions.iter().find(|version| version.target_size.is_none());
        let url = current
            .and_then(|version| version.instance_template.as_ref())
            .or(manager.instance_template.as_ref());
        let template = self.templates.get(api, url.map_or("", String::as_str), &address).await;
        let live = instances.as_ref().map_or(desired, |machines| machines.running.len() as u32);
        NodeGroup {
            id,
            launch: template.as_ref().map(|template| {
                Arc::new(Launch::new(template.purchase, vec![template.shape.machine()]))
            }),
            zones: vec![address.zone.as_str().into()],
            tags: template.as_ref().map(|template| template.tags.clone()).unwrap_or_default(),
            subnets: template.and_then(|template| template.subnet.clone()).into_iter().collect(),
            suspended: None,

            launches_directly: false,
            absorbs_losses: false,
            running: [].into(),
            retiring: Vec::new(),
            size: Size { desired, live, ..Size::UNLIMITED },
            instances: instances.map(|machines| machines.running),
        }
    }
}

async fn instances(
    api: &Api,
    Address { project, zone, name }: &Address,
) -> ApiResult<BTreeSet<InstanceId>> {
    let mut all = BTreeSet::new();
    let list = api.managers.list_managed_instances().set_project(project).set_zone(zone);
    let list = list.set_instance_group_manager(name);
    let page = |token| list.clone().set_page_token(token).send();
    api.pages(GET, page, |page| {
        all.extend(page.managed_instances.iter().filter_map(provider_id));
        page.next_page_token
    })
    .await?;
    Ok(all)
}

/// A machine can still fail for capacity until it runs.
fn provider_id(instance: &ManagedInstance) -> Option<InstanceId> {
    let Address { project, zone, name } = Address::parse(instance.instance.as_ref()?)?;
    (instance.instance_status == Some(InstanceStatus::Running))
        .then(|| format!("gce://{project}/{zone}/{name}").as_str().into())
}
