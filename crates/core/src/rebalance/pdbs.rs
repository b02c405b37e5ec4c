//! Whether pods may be moved: their own ties, and disruption budgets shared by all drains.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use super::DrainBlocker;
use super::snapshot::{NamedPod, NodeInfo};
use crate::model::{
    DRAIN_TAINT, EvictionBlocker, Inventory, LabelSelector, Labels, NamespacedName,
    PLACEHOLDER_PRIORITY, Pdb,
};

pub(super) struct Pdbs<'a> {
    inventory: &'a Inventory,
    accounts: Vec<Account<'a>>,
    /// Whom any pod won't run beside, in one namespace or in all.
    repelled: Vec<(&'a LabelSelector, Option<&'a str>)>,
    /// Replicas share their labels, so each set is matched once.
    matched: HashMap<(&'a str, *const Labels), Rc<Matches>>,
}

struct Account<'a> {
    name: &'a NamespacedName,
    budget: &'a Pdb,
    /// Pods under it that drains have yet to evict.
    claimed: u32,
    /// A drain is using it, so it will free up.
    in_use: bool,
    /// Evictions in this plan.
    spent: u32,
}

struct Matches {
    accounts: Vec<usize>,
    repelled: bool,
}

impl<'a> Pdbs<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let account =
            |(name, budget)| Account { name, budget, claimed: 0, in_use: false, spent: 0 };
        let repelling = inventory.pods.iter().flat_map(|(name, pod)| {
            pod.spec.repels.iter().map(|(term, own)| (term, own.then_some(&*name.namespace)))
        });
        Self {
            inventory,
            accounts: inventory.pdbs.iter().map(account).collect(),
            repelled: repelling.collect::<HashSet<_>>().into_iter().collect(),
            matched: HashMap::new(),
        }
    }

    /// Whether everything on the node is known to be able to run elsewhere.
    pub fn movable(&mut self, node: &NodeInfo<'a>) -> Result<(), DrainBlocker> {
        if node.object.pinned == Some(true) {
            return Err(DrainBlocker::Pinned);
        }
        let tied = node
            .work
            .iter()
            .find_map(|&pod| Some(DrainBlocker::Tied(pod.0.clone(), self.blocker(pod)?)));
        tied.map_or(Ok(()), Err)
    }

    /// Whether a drain of the node could evict at once, or only after other drains.
    pub fn free_for(&mut self, node: &NodeInfo<'a>) -> Result<bool, DrainBlocker> {
        let mut free = true;
        for &pod in &node.work {
            for account in self.matches(pod).accounts.iter().map(|at| &self.accounts[*at]) {
                if account.budget.allowed == 0 && !account.in_use {
                    return Err(DrainBlocker::Pdb(account.name.clone()));
                }
                free &= account.claimed < account.budget.allowed;
            }
        }
        Ok(free)
    }

    /// The node is being drained.
    pub fn claim(&mut self, node: &NodeInfo<'a>) {
        for &pod in node.work.iter().chain(&node.leaving) {
            for &at in &self.matches(pod).accounts {
                self.accounts[at].claimed += u32::from(pod.1.gone_by.is_none());
                self.accounts[at].in_use = true;
            }
        }
    }

    /// Takes one eviction from the pod's budget, if it has one left.
    pub fn spend(&mut self, pod: NamedPod<'a>) -> bool {
        self.matches(pod).accounts.iter().all(|&at| {
            let account = &mut self.accounts[at];
            account.spent += 1;
            account.spent <= account.budget.allowed
        })
    }

    fn blocker(&mut self, (name, pod): NamedPod<'a>) -> Option<EvictionBlocker> {
        let matches = self.matches((name, pod));
        let own = pod
            .spec
            .blocker
            .filter(|blocker| *blocker != EvictionBlocker::System || matches.accounts.is_empty());
        let others = [
            (EvictionBlocker::ToleratesDrain, pod.spec.tolerates(DRAIN_TAINT, "", "NoSchedule")),
            (EvictionBlocker::LowPriority, pod.spec.priority <= PLACEHOLDER_PRIORITY),
            (EvictionBlocker::OtherPods, matches.repelled),
            (EvictionBlocker::SeveralBudgets, matches.accounts.len() > 1),
            (
                EvictionBlocker::UnknownVolume,
                self.inventory.volumes_of(name, pod).any(|volume| volume.is_none()),
            ),
        ];
        own.or(others.into_iter().find_map(|(blocker, holds)| holds.then_some(blocker)))
    }

    fn matches(&mut self, (name, pod): NamedPod<'a>) -> Rc<Matches> {
        let namespace = &*name.namespace;
        let find = || {
            let first =
                self.accounts.partition_point(|account| *account.name.namespace < *namespace);
            let local = self.accounts.iter().enumerate().skip(first);
            let accounts = local
                .take_while(|(_, account)| *account.name.namespace == *namespace)
                .filter(|(_, account)| account.budget.selector.matches(&pod.labels));
            let repelled = self.repelled.iter().any(|(term, only)| {
                only.is_none_or(|only| only == namespace) && term.matches(&pod.labels)
            });
            Rc::new(Matches { accounts: accounts.map(|(at, _)| at).collect(), repelled })
        };
        Rc::clone(self.matched.entry((namespace, Arc::as_ptr(&pod.labels))).or_insert_with(find))
    }
}
