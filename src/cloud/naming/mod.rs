//! What each cloud's names of machine types say about them. A size read from a name is rough, and
//! serves only where there is no request or node to go by.

use spot_expander_core::model::ResourceList;

pub mod aws;
pub mod azure;
pub mod gcp;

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
    fn names_tell_which_machines_have_accelerators() {
        let aws = ["g5.xlarge", "m5.xlarge", "m6g.xlarge"].map(|name| aws::machine(name, 1));
        let azure = ["Standard_NC4as_T4_v3", "Standard_D4as_v5"].map(azure::machine);
        let gcp = ["g2-standard-4", "n2-standard-4"].map(|name| Shape::by_name(name).machine());
        let found = aws.iter().chain(&azure).chain(&gcp).map(|machine| machine.has_accelerators);
        assert!(found.eq([true, false, false, true, false, true, false]));
    }
}
