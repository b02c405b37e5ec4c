//! What a size's name says about it.

use spot_expander_core::model::InstanceTypeInfo;

/// A size's family is its name without the vCPU count: `Standard_D8as_v5` is a `das_v5`.
pub fn machine(size: &str) -> InstanceTypeInfo {
    let lower = size.to_lowercase();
    let name = lower.trim_start_matches("standard_");
    let (shape, generation) = name.split_at(name.find('_').unwrap_or(name.len()));
    let family = shape.replace(|c: char| !c.is_ascii_alphabetic(), "") + generation;
    let cpus = shape.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty());
    let gib_per_cpu = match shape.chars().next() {
        Some('a' | 'f') => 2.0,
        Some('e' | 'l' | 'n') => 8.0,
        Some('m') => 28.0,
        _ => 4.0,
    };
    InstanceTypeInfo {
        capacity: super::capacity(cpus.and_then(|cpus| cpus.parse().ok()), gib_per_cpu),
        instance_type: canonical(size).as_str().into(),
        family: family.as_str().into(),
        quota: family.as_str().into(),
        weight: 1,
        is_guessed: true,
        has_accelerators: shape.starts_with('n'),
    }
}

pub(super) fn relatives(size: &str) -> Option<Vec<InstanceTypeInfo>> {
    const SERIES: [char; 3] = ['D', 'E', 'F'];
    let rest = size.strip_prefix("Standard_")?.strip_prefix(SERIES)?;
    let features = rest.trim_start_matches(char::is_numeric);
    let sizes = |series| {
        [2, 4, 8, 16, 32, 64].map(|cpus| machine(&format!("Standard_{series}{cpus}{features}")))
    };
    (features != rest).then(|| SERIES.map(sizes).concat())
}

/// Azure accepts a size in any case and keeps it as typed. This spells it as Azure lists it.
pub fn canonical(size: &str) -> String {
    let parts = size.to_lowercase();
    let parts = parts.split('_').enumerate().map(|(index, part)| {
        let version = part.strip_prefix('v').is_some_and(|rest| rest.len() == 1);
        let series = part.find(|c: char| !c.is_ascii_alphabetic());
        let capitals = match index {
            _ if version => 0,
            1 => series.unwrap_or(0),
            _ => series.unwrap_or(1),
        };
        let (head, tail) = part.split_at_checked(capitals).unwrap_or(("", part));
        head.to_uppercase() + tail
    });
    parts.collect::<Vec<_>>().join("_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_spelled_one_way_and_grouped_by_family() {
        for (listed, family) in [
            ("Standard_D8as_v5", "das_v5"),
            ("Standard_E4-2ds_v4", "eds_v4"),
            ("Standard_NC24ads_A100_v4", "ncads_a100_v4"),
            ("Standard_ND40rs_v2", "ndrs_v2"),
            ("Standard_F2", "f"),
        ] {
            let typed = machine(&listed.to_uppercase());
            assert_eq!((typed.instance_type.as_ref(), typed.family.as_ref()), (listed, family));
        }
    }
}
