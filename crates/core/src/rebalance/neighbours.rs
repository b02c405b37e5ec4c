//! Which pods can't share a node, and which must. A placeholder has neither its pod's labels nor its
//! namespace, so the scheduler can't work this out for it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;

use fnv::FnvBuildHasher;

use super::snapshot::NamedPod;
use crate::model::{Inventory, Labels, PodKey, PodTerm};

/// Something that a pod may be, and that a pod may shun or seek on its node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Trait<'a> {
    Matches(&'a PodTerm),
    Uses(&'a str),
}

/// The pods on each node.
type Whereabouts<'a> = HashMap<Trait<'a>, BTreeMap<usize, Vec<PodKey>>>;
/// A namespace, and a set of labels that replicas share.
type Identity<'a> = (&'a str, *const Labels);

pub(super) struct Neighbours<'a> {
    /// Those of all pods.
    terms: Vec<&'a PodTerm>,
    matched: RefCell<HashMap<Identity<'a>, Rc<[&'a PodTerm]>>>,
    having: Whereabouts<'a>,
    shunning: Whereabouts<'a>,
}

impl<'a> Neighbours<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let specs = inventory.pods.values().map(|pod| &pod.spec);
        let terms: HashSet<_> =
            specs.flat_map(|spec| spec.repels.iter().chain(&spec.attracts)).collect();
        let (matched, having, shunning) = Default::default();
        Self { terms: terms.into_iter().collect(), matched, having, shunning }
    }

    pub fn add(&mut self, pod: NamedPod<'a>, at: usize) {
        let (traits, shunned) = (self.traits(pod), shunned(pod).collect());
        for (whereabouts, traits) in [(&mut self.having, traits), (&mut self.shunning, shunned)] {
            for one in traits {
                whereabouts.entry(one).or_default().entry(at).or_default().push(pod.1.key);
            }
        }
    }

    /// Whether other pods let it run on this node.
    pub fn admit(&self, pod: NamedPod<'a>, at: usize) -> bool {
        let has_other = |nodes: &BTreeMap<usize, Vec<PodKey>>| {
            nodes.get(&at).is_some_and(|pods| pods.iter().any(|key| *key != pod.1.key))
        };
        !self.rivals(pod).any(has_other)
            && self.partners(pod).all(|nodes| nodes.is_some_and(has_other))
    }

    pub fn forbidden_nodes(&self, pod: NamedPod<'a>) -> BTreeSet<usize> {
        self.rivals(pod).flat_map(BTreeMap::keys).copied().collect()
    }

    /// `None` where it needs no other pod beside it.
    pub fn required_nodes(&self, pod: NamedPod<'a>) -> Option<BTreeSet<usize>> {
        let each = self
            .partners(pod)
            .map(|nodes| nodes.into_iter().flat_map(BTreeMap::keys).copied().collect());
        each.reduce(|all: BTreeSet<_>, nodes| &all & &nodes)
    }

    /// Those by which its own terms go, and those of other pods against it.
    pub fn topology_keys(&self, pod: NamedPod<'a>) -> BTreeSet<&'a str> {
        let matched = self.matched(pod);
        let others =
            matched.iter().filter(|term| !term.is_by_host()).map(|term| &term.topology_key);
        others.chain(&pod.1.spec.topology_keys).map(String::as_str).collect()
    }

    /// Names for what the pod is and for what it shuns, by which placeholders keep apart as their pods must.
    pub fn tokens(&self, pod: NamedPod<'a>) -> (Vec<u64>, Vec<u64>) {
        let token = |one: Trait<'_>| FnvBuildHasher::default().hash_one(one);
        (self.traits(pod).into_iter().map(token).collect(), shunned(pod).map(token).collect())
    }

    /// Where the pods are that it shuns, and those that shun it.
    fn rivals(&self, pod: NamedPod<'a>) -> impl Iterator<Item = &BTreeMap<usize, Vec<PodKey>>> {
        let shunning = self.traits(pod).into_iter().filter_map(|one| self.shunning.get(&one));
        shunned(pod).filter_map(|one| self.having.get(&one)).chain(shunning)
    }

    fn partners(
        &self,
        (_, pod): NamedPod<'a>,
    ) -> impl Iterator<Item = Option<&BTreeMap<usize, Vec<PodKey>>>> {
        pod.spec.attracts.iter().map(|term| self.having.get(&Trait::Matches(term)))
    }

    fn traits(&self, pod: NamedPod<'a>) -> Vec<Trait<'a>> {
        if self.terms.is_empty() {
            return ports(pod).collect();
        }
        let matched = self.matched(pod);
        let by_host = matched.iter().filter(|term| term.is_by_host());
        by_host.map(|term| Trait::Matches(term)).chain(ports(pod)).collect()
    }

    fn matched(&self, (name, pod): NamedPod<'a>) -> Rc<[&'a PodTerm]> {
        let find = || {
            self.terms
                .iter()
                .copied()
                .filter(|term| term.matches(&name.namespace, &pod.labels))
                .collect()
        };
        let identity = (&*name.namespace, Arc::as_ptr(&pod.labels));
        Rc::clone(self.matched.borrow_mut().entry(identity).or_insert_with(find))
    }
}

fn ports((_, pod): NamedPod<'_>) -> impl Iterator<Item = Trait<'_>> {
    pod.spec.host_ports.iter().map(|port| Trait::Uses(port))
}

fn shunned(pod: NamedPod<'_>) -> impl Iterator<Item = Trait<'_>> {
    pod.1.spec.repels.iter().filter(|term| term.is_by_host()).map(Trait::Matches).chain(ports(pod))
}
