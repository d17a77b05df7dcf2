//! Bad networks and bad datagrams, and a static address.

use hydra_builder::deploy::Identity;
use hydra_protocol::{Hello, Report, Request};
use hydra_sim::{Faults, Link};
use hydra_tests::{Relay, free_udp_address, receive, udp_socket};
use smoltcp::wire::{Icmpv4Packet, Ipv4Packet};

use crate::rig::*;

fn verdicts_survive(faults: Faults) {
    let device = boot(&SHORT_OR_SHIPPED);
    let relay = Relay::start(device.qemu.address(), Link::new(faults, 1)).unwrap();
    for expected in ["trusted", "compromised"] {
        for _ in 0..4 {
            let mut command = relay.verifier_command("attest", device.folder.path());
            let json = json_of(command.args(["--json", "--timeout", "120"]));
            assert_eq!(json["verdict"], expected);
            let end = json["differences"][0]["end"].as_u64();
            assert_eq!(end, (expected != "trusted").then_some(TABLES + 4096));
        }
        device.flip(TABLES);
    }
    assert!(relay.lost() >= 5, "only {} datagrams were lost", relay.lost());
}

#[test]
#[ignore = "needs seL4"]
fn thirty_percent_loss_each_way_still_gives_a_verdict() {
    verdicts_survive(Faults { loss: 30, ..Faults::default() });
}

#[test]
#[ignore = "needs seL4"]
fn damaged_replayed_reflected_and_late_datagrams_change_no_verdict() {
    verdicts_survive(Faults { loss: 0, damage: 30, replay: 80 });
}

#[test]
#[ignore = "needs seL4"]
fn no_bad_datagram_gets_a_reply_or_starts_a_measurement() {
    let device = boot(&SHORT_OR_SHIPPED);
    let keys = device.keys();
    let mut probe = device.probe();
    let request = probe.request(config_query(), |_| ()).unwrap().sealed().to_datagram().to_vec();
    let report = probe.replies_to(&request).unwrap();
    assert_eq!(probe.replies_to(&request).unwrap(), report, "a replay gets the stored reply");
    let welcome = probe.replies_to(&keys.seal(Hello::new([7; 16])).sealed().to_datagram()).unwrap();

    let mut bad = [report, welcome].concat();
    assert_eq!(bad.len(), 2);
    for index in 0..request.len() {
        bad.push(request[..index].to_vec());
        bad.push(request.clone());
        bad.last_mut().unwrap()[index] ^= 0x10;
    }
    bad.extend([1, 384, 385, 1300, 9000].map(|extra| [request.clone(), vec![0; extra]].concat()));
    let changes: [fn(&mut Request); 2] = [|r| r.timestamp_ns += 1 << 40, |r| r.boot_id.count += 1];
    bad.extend(
        changes.map(|c| probe.request(config_query(), c).unwrap().sealed().to_datagram().to_vec()),
    );
    for datagram in bad {
        assert!(probe.replies_to(&datagram).unwrap().is_empty(), "{datagram:02x?}");
    }

    // Forty more requests push the first out of the device's memory. It must then count as stale.
    for sequence in 2..42 {
        let next = probe.request(config_query(), |_| ()).unwrap();
        let report: Report = probe.ask(&next).unwrap();
        assert_eq!((report.attestation_number.get(), report.health.crashes.get()), (sequence, 0));
    }
    assert!(probe.replies_to(&request).unwrap().is_empty());
}

#[test]
#[ignore = "needs seL4"]
fn a_static_address_answers_arp_and_ping() {
    let device_ip = [192, 0, 2, 7];
    let our_ip = [192, 0, 2, 1];
    let our_mac = [2, 0, 0, 0, 0, 1];
    let folder = tempfile::tempdir().unwrap();
    let identity = Identity { ip: Some("192.0.2.7/24".parse().unwrap()), ..identity() };
    SHORT_OR_SHIPPED.write_device(&identity, folder.path()).unwrap();

    // The device's whole Ethernet is this socket: each datagram is one frame.
    let wire = udp_socket().unwrap();
    let qemu_end = free_udp_address().unwrap();
    let netdev = Some(format!("socket,udp={},localaddr={qemu_end}", wire.local_addr().unwrap()));
    let device = boot_folder(folder, &Setup { netdev, ..Setup::default() });
    assert!(device.qemu.console().contains("listening on UDP 192.0.2.7:7878"));
    let exchange = |frame: &[u8]| {
        wire.send_to(frame, qemu_end).unwrap();
        receive(&wire).unwrap()
    };

    let arp = [8, 6, 0, 1, 8, 0, 6, 4, 0, 1];
    let reply = exchange(
        &[&[0xff; 6][..], &our_mac, &arp, &our_mac, &our_ip, &[0; 6], &device_ip].concat(),
    );
    assert_eq!((reply[21], &reply[28..32]), (2, &device_ip[..]));

    let mut echo = [&[8, 0, 0, 0, 0, 1, 0, 1][..], &[0x5a; 1472]].concat();
    Icmpv4Packet::new_unchecked(&mut echo).fill_checksum();
    let mut ip =
        [&[0x45, 0, 0x05, 0xdc, 0, 0, 0, 0, 64, 1, 0, 0][..], &our_ip, &device_ip].concat();
    Ipv4Packet::new_unchecked(&mut ip).fill_checksum();
    let ping = [&reply[22..28], &our_mac, &[8, 0], &ip, &echo].concat();
    // Send more frames than the driver's queues and the rings hold, so that all of them wrap.
    for _ in 0..100 {
        let pong = exchange(&ping);
        assert_eq!((pong[34], &pong[38..]), (0, &echo[4..]));
    }
}
