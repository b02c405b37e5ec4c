//! Cluster-autoscaler's `--node-group-auto-discovery` syntax for Azure.

use azure_mgmt_compute::models::VirtualMachineScaleSet;

use super::scale_set;
use crate::cloud::{SetupError, spec_pairs};

/// With no spec, every scale set of the resource group.
#[derive(Debug, Default)]
pub struct Discovery {
    tags: Vec<(String, String)>,
    /// For sets without a `max` tag of their own.
    pub max: Option<u32>,
}

impl Discovery {
    /// Several specs narrow each other, as they do in cluster-autoscaler.
    pub fn parse(specs: &[String]) -> Result<Self, SetupError> {
        let mut discovery = Self::default();
        for spec in specs {
            let bad = || SetupError::Spec {
                spec: spec.clone(),
                syntax: "label:KEY=VALUE[,KEY=VALUE…][,min=N][,max=N]",
            };
            for (key, value) in spec_pairs(spec, "label:").ok_or_else(bad)? {
                match key {
                    "min" => {}
                    "max" => {
                        let max: u32 = value.parse().map_err(|_| bad())?;
                        discovery.max = Some(max.min(discovery.max.unwrap_or(max)));
                    }
                    _ => discovery.tags.push((key.to_owned(), value.to_owned())),
                }
            }
        }
        Ok(discovery)
    }

    pub fn selects(&self, set: &VirtualMachineScaleSet) -> bool {
        self.tags.iter().all(|(key, value)| scale_set::tag(set, key) == Some(value))
    }
}
