//! What an instance type's name says about it.

use spot_expander_core::model::{InstanceTypeInfo, Os};

pub fn machine(instance_type: &str, weight: u32) -> InstanceTypeInfo {
    let (family, size) = instance_type.split_once('.').unwrap_or((instance_type, ""));
    let gib_per_cpu = match family.chars().next() {
        Some('c') => 2.0,
        Some('r' | 'i' | 'z' | 'p') => 8.0,
        Some('x') => 16.0,
        _ => 4.0,
    };
    InstanceTypeInfo {
        instance_type: instance_type.into(),
        family: family.into(),
        quota: quota(family).into(),
        weight: weight.max(1),
        is_guessed: true,
        capacity: super::capacity(cpus(size), gib_per_cpu),
        has_accelerators: ["g", "p", "inf", "trn", "dl"]
            .iter()
            .any(|series| family.starts_with(series)),
    }
}

pub(super) fn relatives(instance_type: &str) -> Option<Vec<InstanceTypeInfo>> {
    const SERIES: [char; 3] = ['c', 'm', 'r'];
    const SIZES: [&str; 6] = ["large", "xlarge", "2xlarge", "4xlarge", "8xlarge", "16xlarge"];
    let generation = instance_type.split_once('.')?.0.strip_prefix(SERIES)?;
    let sizes = |series| SIZES.map(|size| machine(&format!("{series}{generation}.{size}"), 1));
    generation.starts_with(char::is_numeric).then(|| SERIES.map(sizes).concat())
}

/// Below `large`, it is the share of a `large` that the type is priced as.
fn cpus(size: &str) -> Option<f64> {
    let named = ["nano", "micro", "small", "medium", "large", "xlarge"].into_iter().zip(-3..);
    let doubled =
        named.filter(|(name, _)| *name == size).map(|(_, power)| 2_f64.powi(power)).next();
    doubled.or_else(|| {
        Some(size.trim_start_matches("metal-").split_once("xl")?.0.parse::<f64>().ok()? * 4.0)
    })
}

/// The vCPU quota that a family counts against. Where AWS splits one differently for the two
/// markets, the narrower split is used: a quota taken too widely would skip groups that can launch.
fn quota(family: &str) -> &str {
    let series = family.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
    match series {
        "a" | "c" | "d" | "h" | "i" | "im" | "is" | "m" | "r" | "t" | "z" => "standard",
        "g" | "gr" | "vt" => "g-vt",
        "p" => match family.get(..2) {
            Some("p2" | "p3" | "p4") | None => "p2-p4",
            Some(generation) => generation,
        },
        other => other,
    }
}

/// An image's platform details and a spot price's product description begin alike.
pub fn os(platform: &str) -> Os {
    match platform.split([' ', '/']).next() {
        _ if platform.contains("BYOL") => Os::Linux,
        Some("Windows") => Os::Windows,
        Some("Red") => Os::Rhel,
        Some("SUSE") => Os::Suse,
        _ => Os::Linux,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longer_series_names_are_not_mistaken_for_standard_ones() {
        let families = [
            "m5", "im4gn", "inf2", "dl1", "trn1", "hpc7g", "mac2", "g5", "vt1", "p4d", "p5en",
            "u-6tb1",
        ];
        let quotas = [
            "standard", "standard", "inf", "dl", "trn", "hpc", "mac", "g-vt", "g-vt", "p2-p4",
            "p5", "u",
        ];
        assert_eq!(families.map(quota), quotas);
    }
}
