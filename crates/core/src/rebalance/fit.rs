//! Whether a pod fits a node, be that one that runs or one that would be bought.

use super::snapshot::NamedPod;
use crate::model::{Inventory, ResourceList, Taint};

/// The first test that a node fails, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Misfit {
    Resources,
    Taint,
    Affinity,
    Volume,
}

pub(super) fn fit<'a>(
    (name, pod): NamedPod<'_>,
    inventory: &Inventory,
    free: &ResourceList,
    taints: &[Taint],
    label: impl Fn(&str) -> Option<&'a str>,
) -> Result<(), Misfit> {
    if !pod.spec.requests.fits(free) {
        Err(Misfit::Resources)
    } else if !taints.iter().all(|taint| pod.spec.bears(taint)) {
        Err(Misfit::Taint)
    } else if !pod.spec.affinity.allows(&label) {
        Err(Misfit::Affinity)
    } else if !inventory.volumes_of(name, pod).flatten().all(|volume| volume.allows(&label)) {
        Err(Misfit::Volume)
    } else {
        Ok(())
    }
}
