//! What each cloud's names of machine types say about them. A size read from a name is rough, and
//! serves only where there is no request or node to go by.

use spot_expander_core::model::{InstanceTypeInfo, Provider, ResourceList};

pub mod aws;
pub mod azure;
pub mod gcp;

pub fn machine(provider: Provider, name: &str) -> InstanceTypeInfo {
    match provider {
        Provider::Aws => aws::machine(name, 1),
        Provider::Azure => azure::machine(name),
        Provider::Gcp => {
            InstanceTypeInfo { is_guessed: true, ..gcp::Shape::by_name(name).machine() }
        }
        Provider::Other => InstanceTypeInfo::opaque(name),
    }
}

/// The types of the same generation and processor, in the usual sizes and ratios of memory. Some may
/// not exist. No two clouds' names look alike.
pub fn relatives(instance_type: &str) -> Vec<InstanceTypeInfo> {
    let known = [aws::relatives, azure::relatives, gcp::relatives];
    known.iter().find_map(|relatives| relatives(instance_type)).unwrap_or_default()
}

fn capacity(cpus: Option<f64>, gib_per_cpu: f64) -> ResourceList {
    cpus.map(|cpus| ResourceList::new(cpus, cpus * gib_per_cpu)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::gcp::Shape;
    use super::*;

    #[test]
    fn four_vcpus_with_sixteen_gib_are_the_same_size_on_every_cloud() {
        let machines = [
            aws::machine("m5.xlarge", 1),
            azure::machine("Standard_D4as_v5"),
            Shape::by_name("n2-standard-4").machine(),
        ];
        assert_eq!(machines.map(|machine| machine.capacity.work()), [6000; 3]);
        assert_eq!(
            ["r6g.12xlarge", "c7i.metal-24xl", "m5.metal"]
                .map(|name| aws::machine(name, 1).capacity.work()),
            [96_000, 120_000, 0]
        );
    }

    #[test]
    fn relatives_keep_the_processor_and_special_types_have_none() {
        let has = |of: &str, name: &str| {
            relatives(of).iter().any(|machine| machine.instance_type.as_ref() == name)
        };
        assert!(has("m6g.large", "c6g.4xlarge") && has("m6g.large", "m6g.large"));
        assert!(
            has("Standard_D4as_v5", "Standard_E16as_v5") && has("n2-standard-4", "n2-highmem-8")
        );
        for special in ["g5.xlarge", "mac2.metal", "Standard_NC4as_T4_v3", "a2-highgpu-1g", ""] {
            assert_eq!(relatives(special), []);
        }
    }

    #[test]
    fn names_tell_which_machines_have_accelerators() {
        let aws = ["g5.xlarge", "m5.xlarge", "m6g.xlarge"].map(|name| aws::machine(name, 1));
        let azure = ["Standard_NC4as_T4_v3", "Standard_D4as_v5"].map(azure::machine);
        let gcp = ["g2-standard-4", "n2-standard-4"].map(|name| Shape::by_name(name).machine());
        let found = aws.iter().chain(&azure).chain(&gcp).map(|machine| machine.has_accelerators);
        assert!(found.eq([true, false, false, true, false, true, false]));
    }
}
