//! Each instance type's size, as EC2 gives it. A name alone undercounts many, such as `m5.metal`.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use aws_sdk_ec2::types::{self as ec2, Filter};
use parking_lot::Mutex;
use spot_expander_core::model::{InstanceType, InstanceTypeInfo, ResourceList};

use super::api::{Api, fault};
use crate::cloud::keep;
use crate::telemetry::ApiResult;

const VALUES_PER_FILTER: usize = 100;

/// `Err` holds when a type last could not be read.
#[derive(Default)]
pub struct Sizes(Mutex<HashMap<InstanceType, Result<Size, Instant>>>);

struct Size {
    capacity: ResourceList,
    has_accelerators: bool,
}

impl Sizes {
    /// A type that can't be read keeps the guess from its name.
    pub async fn correct(&self, api: &Api, machines: Vec<&mut InstanceTypeInfo>) {
        let is_due = |name: &InstanceType| {
            let is_stale = |at: &Instant| at.elapsed() > keep::FAILED_LOOKUP;
            self.0.lock().get(name).is_none_or(|size| size.as_ref().is_err_and(is_stale))
        };
        let names = machines.iter().map(|machine| machine.instance_type.clone());
        let due = Vec::from_iter(names.filter(is_due).collect::<BTreeSet<_>>());
        self.0.lock().extend(due.iter().map(|name| (name.clone(), Err(Instant::now()))));
        for names in due.chunks(VALUES_PER_FILTER) {
            if self.read(api, names).await.is_err() {
                break;
            }
        }
        let sizes = self.0.lock();
        for machine in machines {
            if let Some(Ok(size)) = sizes.get(&machine.instance_type) {
                machine.capacity.clone_from(&size.capacity);
                (machine.has_accelerators, machine.is_guessed) = (size.has_accelerators, false);
            }
        }
    }

    /// By filter, because one type that the region lacks fails a call by name.
    async fn read(&self, api: &Api, names: &[InstanceType]) -> ApiResult<()> {
        let names = names.iter().map(|name| name.as_ref().to_owned()).collect();
        let filter = Filter::builder().name("instance-type").set_values(Some(names)).build();
        let mut pages = api.ec2.describe_instance_types().filters(filter).into_paginator().send();
        while let Some(page) = pages.next().await {
            let page = page.map_err(|error| fault(&error));
            let page = api.health.record_optional("ec2:DescribeInstanceTypes", page)?;
            let sizes = page
                .instance_types()
                .iter()
                .filter_map(|info| Some((info.instance_type()?.as_str().into(), Ok(size(info)?))));
            self.0.lock().extend(sizes);
        }
        Ok(())
    }
}

fn size(info: &ec2::InstanceTypeInfo) -> Option<Size> {
    let cpus = f64::from(info.v_cpu_info()?.default_v_cpus()?);
    let gib = info.memory_info()?.size_in_mib()? as f64 / 1024.0;
    let has_accelerators = info.gpu_info().is_some()
        || info.neuron_info().is_some()
        || info.inference_accelerator_info().is_some();
    Some(Size { capacity: ResourceList::new(cpus, gib), has_accelerators })
}
