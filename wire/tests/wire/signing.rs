use trilease_wire::*;
use uuid::Uuid;

use crate::vectors::{VECTORS, authenticator, named};

fn vector<T: Body>(name: &str) -> Signed<T> {
    Signed::decode(named(name)).unwrap()
}

#[test]
fn signing_a_reply_made_from_its_request_gives_the_vector() {
    let request = vector::<GrantRequest>("authentic: grant-request");
    assert_eq!(*authenticator().sign(*request).unwrap(), request);

    let ReadyProof { binding, sequence, .. } = *request.target_proof();
    let outcome = GrantOutcome::Accepted { active: true, binding, sequence };
    let reply = authenticator().sign(request.reply(outcome)).unwrap().encode();
    assert_eq!(reply, named("authentic: grant-reply accepted-active"));
    assert_eq!(authenticator().outcome(&request, &reply), Some(outcome));
}

#[test]
fn an_outcome_is_read_only_from_an_authentic_reply() {
    let request = vector::<GrantRequest>("authentic: grant-request");
    let mut reply = named("authentic: grant-reply busy").to_vec();
    assert!(authenticator().outcome(&request, &reply).is_some());
    *reply.last_mut().unwrap() ^= 1;
    assert_eq!(authenticator().outcome(&request, &reply), None);
    assert_eq!(authenticator().outcome(&request, named("unauthentic: flat grant-reply")), None);
}

#[test]
fn a_body_of_invalid_shape_is_not_signed() {
    let revoke = *vector::<RevokeRequest>("authentic: revoke-request");
    let refused = authenticator().sign(RevokeRequest { grant: Uuid::nil(), ..revoke });
    assert_eq!(refused.unwrap_err().to_string(), "revoke-request.grant_id: must not be empty");
}

#[test]
fn a_forged_proof_or_another_scope_is_not_signed() {
    let forged = vector::<GrantRequest>("unauthentic: good grant-request MAC over forged proof 1");
    assert_eq!(authenticator().sign(*forged), Err(Unsignable::Foreign));
    let foreign = vector::<RefreshHint>("unauthentic: wrong scope in a request, trusted key");
    assert_eq!(authenticator().sign(*foreign), Err(Unsignable::Foreign));
}

#[test]
fn a_key_has_32_bytes_and_a_scope_is_not_zero() {
    assert_eq!(Authenticator::new(&[1; 31], VECTORS.scope).unwrap_err(), BadKey::Length(31));
    assert_eq!(Authenticator::new(&[1; 33], VECTORS.scope).unwrap_err(), BadKey::Length(33));
    assert_eq!(Authenticator::new(&[1; 32], Digest::ZERO).unwrap_err(), BadKey::ZeroScope);
}

#[test]
fn an_authenticator_prints_no_key() {
    let expected = format!("Authenticator {{ scope: Digest({}), .. }}", VECTORS.scope);
    assert_eq!(format!("{:?}", authenticator()), expected);
}

#[test]
fn a_serial_does_not_wrap() {
    assert_eq!(Serial::new(0), None);
    let last = Serial::new(i64::MAX as u64 - 1).unwrap().next().unwrap();
    assert_eq!(last.next(), None);
}

#[test]
fn a_socket_address_gets_its_one_spelling() {
    for (socket, spelling) in [
        ("[::ffff:10.0.0.1]:7399", "10.0.0.1:7399@7"),
        ("[::1]:11111", "::1:11111@7"),
        ("[fe80::1%3]:1", "fe80::1%3:1@7"),
        ("[1:0:0:2:0:0:0:3]:1", "1:0:0:2::3:1@7"),
        ("[::102:304]:1", "::1.2.3.4:1@7"),
        ("[::304]:1", "::304:1@7"),
        ("[::ffff:0:102:304]:1", "::ffff:0:1.2.3.4:1@7"),
        ("[1:2:3:4:0:5efe::]:1", "1:2:3:4:0:5efe:0.0.0.0:1@7"),
    ] {
        assert_eq!(SiloAddress::new(socket.parse().unwrap(), 7).unwrap().to_string(), spelling);
    }
    let socket = "127.0.0.1:1".parse().unwrap();
    assert!(SiloAddress::new(socket, (1 << 31) - 1).is_ok());
    assert!(SiloAddress::new(socket, 1 << 31).is_err());
}

#[test]
fn digests_that_differ_in_any_bit_are_unequal() {
    assert_eq!(Digest::from_bytes([0; 32]), Digest::ZERO);
    for bit in 0..256 {
        let mut bytes = [0; 32];
        bytes[bit / 8] = 1 << (bit % 8);
        assert_ne!(Digest::from_bytes(bytes), Digest::ZERO, "bit {bit}");
    }
}

#[test]
fn clones_sign_alike_on_many_threads_while_others_are_dropped() {
    let (request, first) = (vector::<GrantRequest>("authentic: grant-request"), authenticator());
    std::thread::scope(|scope| {
        for clone in vec![first; 4] {
            scope.spawn(move || {
                (0..20).for_each(|_| assert_eq!(*clone.clone().sign(*request).unwrap(), request));
            });
        }
    });
}
