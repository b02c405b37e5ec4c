//! The cloud beneath the machines, whose names they pass on.

use spot_expander_core::model::{InstanceTypeInfo, Provider, ResourceList, quantity};

use crate::cloud::naming;

/// From a class's `provider`, or the kind of an infrastructure template.
pub fn named(name: &str) -> Provider {
    let name = name.to_lowercase();
    let prefixes = [("aws", Provider::Aws), ("azure", Provider::Azure), ("gcp", Provider::Gcp)];
    let named = prefixes.into_iter().find(|(prefix, _)| name.starts_with(prefix));
    named.map_or(Provider::Other, |(_, provider)| provider)
}

/// A machine's size as Kubernetes quantities, where the objects give it.
#[derive(Clone, Copy, Default)]
pub struct Declared<'a> {
    pub cpu: Option<&'a str>,
    pub memory: Option<&'a str>,
}

pub fn machine(provider: Provider, name: &str, declared: Declared<'_>) -> InstanceTypeInfo {
    let machine = naming::machine(provider, name);
    let Some((cpus, bytes)) =
        declared.cpu.and_then(quantity).zip(declared.memory.and_then(quantity))
    else {
        return machine;
    };
    let capacity = ResourceList::new(cpus, bytes / f64::from(1 << 30));
    InstanceTypeInfo { capacity, is_guessed: false, ..machine }
}
