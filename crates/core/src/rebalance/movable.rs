//! Whether a drain of our choice may move a node's pods at all, and whether it may begin now.

use super::DrainBlocker;
use super::planner::Planner;
use super::replicas::Replicas;
use super::snapshot::NamedPod;
use crate::model::{Controller, EvictionBlocker, PLACEHOLDER_PRIORITY, SingleReplica};

impl<'a> Planner<'a> {
    /// [`EvictionBlocker::EmptyDir`] comes last, so it means that nothing else is in the way.
    pub(super) fn movable(&mut self, at: usize) -> Result<(), DrainBlocker> {
        let node = &self.cluster.nodes[at];
        if node.object.pinned == Some(true) {
            return Err(DrainBlocker::Pinned);
        } else if node.object.do_not_disrupt {
            return Err(DrainBlocker::DoNotDisrupt);
        }
        let mut last = Ok(());
        for pod in node.work.clone() {
            match self.blocker(at, pod) {
                None => {}
                Some(blocker @ EvictionBlocker::EmptyDir) => {
                    last = last.and(Err(DrainBlocker::Tied(pod.0.clone(), blocker)));
                }
                Some(blocker) => return Err(DrainBlocker::Tied(pod.0.clone(), blocker)),
            }
        }
        last
    }

    /// Room is bought only for pods that could then be evicted, once the other drains let them.
    pub(super) fn may_begin(&mut self, at: usize) -> Result<(), DrainBlocker> {
        for pod in self.cluster.nodes[at].movers() {
            let replicas = self.owners.of(pod.1).unwrap_or_default();
            if replicas.draining {
                continue;
            }
            if let Some(budget) = self.pdbs.exhausted(pod) {
                return Err(DrainBlocker::Pdb(budget.clone()));
            } else if replicas.ready < replicas.live && self.pdbs.count(pod) == 0 {
                return Err(DrainBlocker::Tied(pod.0.clone(), EvictionBlocker::Unready));
            }
        }
        Ok(())
    }

    fn blocker(&mut self, at: usize, named @ (name, pod): NamedPod<'a>) -> Option<EvictionBlocker> {
        use EvictionBlocker as Blocker;
        let (cluster, spec, terms) = (&self.cluster, &pod.spec, &pod.spec.eviction);
        let rules = cluster.groups.drain_rules;
        if terms.controller == Some(Controller::Custom) && rules.skips_custom_controllers {
            return Some(Blocker::CustomController);
        } else if terms.finishes {
            return None;
        }
        let (budgets, replicas) =
            (self.pdbs.count(named), self.owners.of(pod).map(Replicas::count));
        let may_go_alone = pod.surges() || terms.single_replica == Some(SingleReplica::Gap);
        let may_lose = |volume| cluster.settings.rebalance.empty_dirs.include(volume);
        let blockers = [
            (Blocker::HostPath, terms.host_path && rules.skips_local_storage),
            (Blocker::System, terms.system && rules.skips_system_pods && budgets == 0),
            (Blocker::ToleratesDrain, spec.tolerates_drain()),
            (Blocker::LowPriority, spec.priority <= PLACEHOLDER_PRIORITY),
            (Blocker::SeveralBudgets, budgets > 1),
            (
                Blocker::UnknownVolume,
                cluster.inventory.volumes_of(name, pod).any(|one| one.is_none()),
            ),
            (Blocker::SingleReplica, replicas == Some(1) && !may_go_alone),
            (
                Blocker::FewReplicas,
                terms.controller == Some(Controller::ReplicaSet)
                    && replicas.is_some_and(|count| count < rules.min_replica_count),
            ),
            (
                Blocker::OtherPods,
                cluster.hosts_beside_partners(at, named).is_some_and(|hosts| hosts.is_empty()),
            ),
            (
                Blocker::EmptyDir,
                rules.skips_local_storage && !terms.empty_dirs.iter().all(may_lose),
            ),
        ];
        terms.blocker.or(blockers.into_iter().find_map(|(blocker, holds)| holds.then_some(blocker)))
    }
}
