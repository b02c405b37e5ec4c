//! The Machines. One that fails is soon deleted and leaves no log, so they are watched, and their
//! failures are kept here.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::StreamExt;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use spot_expander_core::model::{InstanceId, Labels, NodeGroup};

use super::api::Api;
use super::cluster_api::{self, Reference, Waiting};
use super::flavour::Flavour;
use super::objects::{Failure, Found, text};
use super::{infrastructure, marks};
use crate::cloud::Failures;
use crate::telemetry::{ApiError, ApiResult};

/// Each is read within minutes, and is the policy's to remember from then on.
const MAX_FAILURES: usize = 2000;

pub struct MachineCache {
    flavour: Flavour,
    state: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    watched: bool,
    unreadable: Option<ApiError>,
    /// By name, those that are not being deleted.
    machines: HashMap<String, CachedMachine>,
    /// By time and Machine, so that the oldest is dropped first.
    failures: BTreeMap<(Timestamp, String), FailedMachine>,
}

struct FailedMachine {
    labels: Labels,
    failure: Failure,
}

struct CachedMachine {
    labels: Labels,
    instance: Option<InstanceId>,
    /// Until it has a Node.
    infrastructure: Option<Reference>,
    is_stillborn: bool,
    has_our_mark: bool,
}

impl Contents {
    fn members<'a>(
        &'a self,
        of: &'a Found,
    ) -> impl Iterator<Item = (&'a String, &'a CachedMachine)> {
        self.machines.iter().filter(|(_, machine)| of.selects(&machine.labels))
    }

    fn keep(&mut self, machine: String, labels: Labels, failure: Failure) {
        self.failures.insert((failure.at, machine), FailedMachine { labels, failure });
        if self.failures.len() > MAX_FAILURES {
            self.failures.pop_first();
        }
    }
}

impl MachineCache {
    pub fn new(flavour: Flavour) -> Self {
        Self { flavour, state: Mutex::default() }
    }

    pub async fn watch(&self, api: &Api) {
        let Ok(machines) = api.of(self.flavour.machines()).await else { return };
        let mut events =
            api.cluster.watch_until_fault(machines, self.flavour.machines().action, "");
        let mut listed = Vec::new();
        while let Some(event) = events.next().await {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(machine) => listed.push(machine),
                Event::InitDone => {
                    self.replace(&std::mem::take(&mut listed));
                    self.state.lock().watched = true;
                }
                Event::Apply(machine) => self.note(&mut self.state.lock(), &machine, true),
                Event::Delete(machine) => self.note(&mut self.state.lock(), &machine, false),
            }
        }
        self.state.lock().watched = false;
    }

    pub async fn list_unless_watched(&self, api: &Api) {
        if !self.state.lock().watched {
            match api.list(self.flavour.machines()).await {
                Ok(machines) => self.replace(&machines),
                Err(error) => self.state.lock().unreadable = Some(error),
            }
        }
    }

    /// Without its machines, a group is taken to be whole.
    pub fn staffed(&self, found: &Found) -> NodeGroup {
        let (state, mut group) = (self.state.lock(), found.group.clone());
        let running = state.members(found).filter(|(_, machine)| !machine.is_stillborn);
        let running = running.filter_map(|(_, machine)| machine.instance.clone());
        group.instances = match &found.pool {
            Some(pool) => Some(pool.instances.iter().cloned().collect()),
            None => state.unreadable.is_none().then(|| running.collect()),
        };
        group.size.live =
            group.instances.as_ref().map_or(group.size.desired, |all| all.len() as u32);
        group
    }

    pub fn has_marks(&self, found: &Found) -> bool {
        self.state.lock().members(found).any(|(_, machine)| machine.has_our_mark)
    }

    /// This makes calls only while a Cluster API Machine of the group has no Node yet.
    pub async fn failures(&self, api: &Api, found: &Found) -> ApiResult<Failures> {
        let waiting = |(name, machine): (&String, &CachedMachine)| {
            Some(Waiting { machine: name.clone(), infrastructure: machine.infrastructure.clone()? })
        };
        let waiting: Vec<_> = self.state.lock().members(found).filter_map(waiting).collect();
        let beneath = infrastructure::read(api, &found.selector, &waiting).await?;
        let mut state = self.state.lock();
        state.unreadable.clone().map_or(Ok(()), Err)?;
        for (name, infra) in beneath {
            if let Some(machine) = state.machines.get_mut(&name) {
                machine.is_stillborn = infra.is_stillborn;
            }
            infra
                .failure
                .into_iter()
                .for_each(|it| state.keep(name.clone(), found.selector.clone(), it));
        }
        let members = state.failures.values().filter(|machine| found.selects(&machine.labels));
        let all = members
            .map(|machine| &machine.failure)
            .chain(found.pool.iter().flat_map(|pool| &pool.failure));
        Ok(all.filter_map(|failure| failure.read(found)).collect())
    }

    fn replace(&self, machines: &[DynamicObject]) {
        let mut state = self.state.lock();
        let names: HashSet<_> = machines.iter().map(ResourceExt::name_any).collect();
        state.machines.retain(|name, _| names.contains(name));
        state.unreadable = None;
        for machine in machines {
            self.note(&mut state, machine, true);
        }
    }

    fn note(&self, state: &mut Contents, machine: &DynamicObject, exists: bool) {
        let (name, labels) = (machine.name_any(), machine.labels().clone());
        if let Some(failure) = self.flavour.failure(machine) {
            state.keep(name.clone(), labels.clone(), failure);
        }
        if !exists || machine.metadata.deletion_timestamp.is_some() {
            state.machines.remove(&name);
            return;
        }
        let infrastructure = cluster_api::waiting(machine).map(|waiting| waiting.infrastructure);
        let was_stillborn = state.machines.get(&name).is_some_and(|known| known.is_stillborn);
        let cached = CachedMachine {
            is_stillborn: was_stillborn && infrastructure.is_some(),
            labels,
            instance: text(&machine.data, "/spec/providerID")
                .map(|id| id.to_lowercase().as_str().into()),
            infrastructure,
            has_our_mark: marks::withdrawing(machine).is_some(),
        };
        state.machines.insert(name, cached);
    }
}
