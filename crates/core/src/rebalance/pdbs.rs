//! Disruption budgets, which all drains share.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::snapshot::{NamedPod, NodeInfo};
use crate::model::{Inventory, Labels, NamespacedName, Pdb};

pub(super) struct Pdbs<'a> {
    accounts: Vec<Account<'a>>,
    /// Replicas share their labels, so each set is matched once.
    matched: HashMap<(&'a str, *const Labels), Rc<[usize]>>,
}

struct Account<'a> {
    name: &'a NamespacedName,
    budget: &'a Pdb,
    /// A drain is using it, so it will free up.
    in_use: bool,
    /// Evictions in this plan.
    spent: u32,
}

impl<'a> Pdbs<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let account = |(name, budget)| Account { name, budget, in_use: false, spent: 0 };
        Self { accounts: inventory.pdbs.iter().map(account).collect(), matched: HashMap::new() }
    }

    /// How many the pod is under.
    pub fn count(&mut self, pod: NamedPod<'a>) -> usize {
        self.matches(pod).len()
    }

    /// One of the pod's that allows no eviction, and not for any drain's sake.
    pub fn exhausted(&mut self, pod: NamedPod<'a>) -> Option<&'a NamespacedName> {
        let matches = self.matches(pod);
        let mut accounts = matches.iter().map(|at| &self.accounts[*at]);
        accounts.find(|account| account.budget.allowed == 0 && !account.in_use).map(|one| one.name)
    }

    /// The node is being drained.
    pub fn claim(&mut self, node: &NodeInfo<'a>) {
        for &pod in node.work.iter().chain(&node.leaving) {
            self.matches(pod).iter().for_each(|at| self.accounts[*at].in_use = true);
        }
    }

    pub fn allow(&mut self, pod: NamedPod<'a>) -> bool {
        self.matches(pod)
            .iter()
            .all(|at| self.accounts[*at].spent < self.accounts[*at].budget.allowed)
    }

    pub fn spend(&mut self, pod: NamedPod<'a>) {
        self.matches(pod).iter().for_each(|at| self.accounts[*at].spent += 1);
    }

    fn matches(&mut self, (name, pod): NamedPod<'a>) -> Rc<[usize]> {
        let namespace = &*name.namespace;
        let find = || {
            let first =
                self.accounts.partition_point(|account| *account.name.namespace < *namespace);
            let local = self.accounts.iter().enumerate().skip(first);
            local
                .take_while(|(_, account)| *account.name.namespace == *namespace)
                .filter(|(_, account)| account.budget.selector.matches(&pod.labels))
                .map(|(at, _)| at)
                .collect()
        };
        Rc::clone(self.matched.entry((namespace, Arc::as_ptr(&pod.labels))).or_insert_with(find))
    }
}
