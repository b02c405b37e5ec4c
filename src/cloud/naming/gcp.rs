//! A machine type with what is attached to it. GCP sells the parts, and runs out of combinations.

use std::fmt::Write;

use spot_expander_core::model::{InstanceTypeInfo, ResourceList};

#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub name: String,
    pub size: Option<MachineSize>,
    pub gpus: Option<Gpus>,
    pub local_ssd_gib: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MachineSize {
    pub cpus: f64,
    pub gib: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gpus {
    pub model: String,
    pub count: u32,
}

impl Shape {
    /// A custom type's name holds its size: `n2-custom-8-32768`, `e2-custom-small-2048`.
    pub fn named(name: &str) -> Self {
        let size = name.split_once("custom-").and_then(|(_, size)| {
            let mut parts = size.split('-');
            let cpus = parts.next()?;
            Some(MachineSize {
                cpus: shared_cpus(cpus).or(cpus.parse().ok())?,
                gib: parts.next()?.parse::<f64>().ok()? / 1024.0,
            })
        });
        Self { name: name.to_owned(), size, gpus: None, local_ssd_gib: 0 }
    }

    /// For a predefined type that we can't look up: `n2-highmem-8`.
    pub fn by_name(name: &str) -> Self {
        let size = || {
            let parts: Vec<_> = name.split('-').collect();
            let [series, kind, cpus, ..] = parts[..] else { return None };
            let gib_per_cpu = match (series, kind) {
                ("n1", "standard") => 3.75,
                ("n1", "highmem") => 6.5,
                ("n1", "highcpu") => 0.9,
                ("e2" | "n2" | "n2d", "highcpu") => 1.0,
                (_, "highcpu") => 2.0,
                (_, "standard") => 4.0,
                (_, "highmem") => 8.0,
                _ => return None,
            };
            let cpus: f64 = cpus.parse().ok()?;
            Some(MachineSize { cpus, gib: cpus * gib_per_cpu })
        };
        let shape = Self::named(name);
        Self { size: shape.size.or_else(size), ..shape }
    }

    pub fn series(&self) -> &str {
        match self.name.split('-').next().unwrap_or_default() {
            "custom" => "n1",
            series => series,
        }
    }

    pub fn is_custom(&self) -> bool {
        self.name.contains("custom-")
    }

    /// Shared-core types show two vCPUs, and are billed for a fraction of one.
    pub fn billed_size(&self) -> Option<MachineSize> {
        let size = self.size?;
        let cpus = self.name.strip_prefix("e2-").and_then(shared_cpus).unwrap_or(size.cpus);
        Some(MachineSize { cpus, ..size })
    }

    /// Named as `n1-standard-8+2xnvidia-tesla-t4+375gib-ssd`.
    pub fn machine(&self) -> InstanceTypeInfo {
        let (mut name, mut family) = (self.name.clone(), self.series().to_owned());
        if let Some(Gpus { model, count }) = &self.gpus {
            write!(name, "+{count}x{model}").ok();
            write!(family, "+{model}").ok();
        }
        if self.local_ssd_gib > 0 {
            write!(name, "+{}gib-ssd", self.local_ssd_gib).ok();
        }
        InstanceTypeInfo {
            instance_type: name.as_str().into(),
            family: family.as_str().into(),
            quota: family.as_str().into(),
            weight: 1,
            is_guessed: self.size.is_none(),
            capacity: self
                .size
                .map(|size| ResourceList::new(size.cpus, size.gib))
                .unwrap_or_default(),
            has_accelerators: self.gpus.is_some()
                || ["a", "g", "ct"].iter().any(|series| self.name.starts_with(series)),
        }
    }
}

/// GCP prices any shape by its parts, so these are only the series that come in all of these.
pub(super) fn relatives(name: &str) -> Option<Vec<InstanceTypeInfo>> {
    let (series, _) = name.split_once('-').filter(|_| !name.contains('+'))?;
    let sizes = |kind| {
        [2, 4, 8, 16].map(|cpus| Shape::by_name(&format!("{series}-{kind}-{cpus}")).machine())
    };
    let is_regular = ["e2", "n1", "n2", "n2d", "n4", "c2d"].contains(&series);
    is_regular.then(|| ["highcpu", "standard", "highmem"].map(sizes).concat())
}

fn shared_cpus(size: &str) -> Option<f64> {
    match size {
        "micro" => Some(0.25),
        "small" => Some(0.5),
        "medium" => Some(1.0),
        _ => None,
    }
}
