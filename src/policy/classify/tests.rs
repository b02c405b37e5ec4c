//! These messages were written for the tests, and are model-labelled: none is a recorded one.

use super::*;
use crate::model::{FailureClass as Class, Market};

fn assert_reads(classify: fn(Option<&str>, &str) -> Diagnosis, cases: &[(&str, Class, Reach)]) {
    for &(message, class, reach) in cases {
        let diagnosis = classify(None, message);
        assert_eq!((diagnosis.class, diagnosis.reach), (class, reach), "{message}");
    }
}

#[test]
fn unseen_azure_wording_gets_its_class_and_reach() {
    assert_reads(
        azure,
        &[
            ("There is insufficient capacity for this size.", Class::Capacity, Reach::Pool),
            (
                "These sizes failed for Capacity Restrictions: Standard_B1s",
                Class::Capacity,
                Reach::Pool,
            ),
            ("The max price of 0.1 is below the current price.", Class::Price, Reach::Group),
            ("This exceeds the approved Total Regional Cores quota.", Class::Quota, Reach::Market),
            ("standardNCFamily has no quota left.", Class::Quota, Reach::Quota),
            ("PublicIPCountLimitReached", Class::Quota, Reach::Group),
            ("Subnet nodes has not enough free addresses.", Class::Network, Reach::Subnet),
            ("VMExtensionError: apt said 'too many requests'", Class::Config, Reach::Group),
            ("RequestDisallowedByPolicy", Class::Config, Reach::Group),
            ("InternalExecutionError", Class::Transient, Reach::Group),
            ("Something nobody has seen before", Class::Unknown, Reach::Group),
        ],
    );
}

#[test]
fn an_azure_quota_names_its_market() {
    let markets = ["LowPriorityCores quota", "Total Regional Cores quota"]
        .map(|text| azure(None, text).market);
    assert_eq!(markets, [Some(Market::Spot), Some(Market::OnDemand)]);
}

#[test]
fn unseen_gcp_wording_gets_its_class_and_reach() {
    assert_reads(
        gcp,
        &[
            ("INSUFFICIENT_CAPACITY", Class::Capacity, Reach::Pool),
            ("The reservation has no capacity left.", Class::Capacity, Reach::Group),
            ("Quota 'CPUS_ALL_REGIONS' exceeded.", Class::Quota, Reach::Market),
            ("Quota 'C3_CPUS' exceeded.", Class::Quota, Reach::Quota),
            ("Quota 'SSD_TOTAL_GB' exceeded.", Class::Quota, Reach::Group),
            ("The range has insufficient free IP addresses.", Class::Network, Reach::Subnet),
            ("The image 'stockout' was not found.", Class::Config, Reach::Group),
            ("Invalid value for field 'disks'.", Class::Config, Reach::Group),
            ("INTERNAL_ERROR", Class::Transient, Reach::Group),
            ("Something nobody has seen before", Class::Unknown, Reach::Group),
        ],
    );
}

#[test]
fn unseen_aws_wording_gets_its_class_and_reach() {
    assert_reads(
        aws,
        &[
            ("Insufficient capacity.", Class::Capacity, Reach::Pool),
            ("InsufficientHostCapacity - try a different size", Class::Capacity, Reach::Pool),
            ("capacity-not-available", Class::Capacity, Reach::Pool),
            ("ReservationCapacityExceeded - all of cr-1 is in use", Class::Capacity, Reach::Group),
            ("Your maximum price is below the current Spot price.", Class::Price, Reach::Group),
            ("MaxSpotInstanceCountExceeded", Class::Quota, Reach::Quota),
            ("InstanceLimitExceeded - your quota allows for 0 more", Class::Quota, Reach::Quota),
            ("Client.VolumeLimitExceeded: Volume limit exceeded", Class::Quota, Reach::Group),
            ("The subnet has insufficient free IP addresses", Class::Network, Reach::Subnet),
            ("RequestLimitExceeded - Request limit exceeded.", Class::Transient, Reach::Group),
            ("Server.InternalError: Internal error on launch", Class::Transient, Reach::Group),
            ("The key pair no-spot-capacity does not exist", Class::Config, Reach::Group),
            ("You are not authorized to perform this operation.", Class::Config, Reach::Group),
            ("Type c9.large is not offered in that Availability Zone", Class::Config, Reach::Pool),
            ("Something nobody has seen before", Class::Unknown, Reach::Group),
            ("", Class::Unknown, Reach::Group),
        ],
    );
}

#[test]
fn the_failed_zone_is_told_from_the_suggested_ones() {
    let said = aws(
        None,
        "Could not launch On-Demand Instances. Not enough g6e.12xlarge capacity in the zone \
             (eu-west-1c). Choose eu-west-1a, eu-west-1b.",
    );
    assert_eq!(said.market, Some(Market::OnDemand));
    assert_eq!(said.instance_type, Some("g6e.12xlarge".into()));
    assert_eq!(said.zone, Some("eu-west-1c".into()));
}

#[test]
fn the_code_alone_is_enough() {
    assert_eq!(aws(Some("SpotMaxPriceTooLow"), "").class, Class::Price);
}
