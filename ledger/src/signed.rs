//! What all signed objects share: a body, its digest, and a proof of that.

/// Defines, for a body, the statement (body, digest and proof reference) and its signed form.
macro_rules! statement {
    (
        $(#[$doc:meta])*
        $name:ident { $body:ident, $digest:ident, $proof_ref:ident } in $signed:ident.$field:ident,
        domain $domain:literal, profile $profile:literal $(in $profile_field:ident)?,
        $(made at $time:ident,)? known by $($id:ident).+ $(as $kind:literal)?
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            #[serde(flatten)]
            pub body: $body,
            pub $digest: $crate::Digest,
            pub $proof_ref: String,
        }

        #[doc = concat!("A [`", stringify!($name), "`] with its proof.")]
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub struct $signed {
            pub $field: $name,
            pub proof: $crate::Proof,
        }

        impl $crate::Canonical for $body {
            const DOMAIN: &'static str = $domain;
        }

        impl std::ops::Deref for $name {
            type Target = $body;

            fn deref(&self) -> &$body {
                &self.body
            }
        }

        impl $name {
            /// The value of the profile field.
            pub const PROFILE: &'static str = $profile;

            /// Completes `body` with its digest and the id of its proof.
            pub fn seal(body: $body) -> Self {
                let digest = $crate::Canonical::digest(&body);
                let $proof_ref = $crate::canonical::derive_id("PROOF-ID", &[&digest.0]);
                Self { body, $digest: digest, $proof_ref }
            }

            /// Signs it as of `time`.
            pub fn sign_at(self, signer: &$crate::Signer, time: $crate::Time) -> $signed {
                $signed { proof: signer.sign(signer.target(self.subject(), time)), $field: self }
            }

            $(
                /// Ed25519 is deterministic, so any silo at any time makes the same proof.
                pub fn sign(self, signer: &$crate::Signer) -> $signed {
                    let time = self.$time;
                    self.sign_at(signer, time)
                }
            )?

            fn subject(&self) -> $crate::proof::Subject {
                $crate::proof::Subject {
                    proof_id: self.$proof_ref.clone(),
                    kind: [$($kind,)? stringify!($field)][0],
                    profile: $profile,
                    id: self.$($id).+.to_string(),
                    digest: self.$digest,
                }
            }
        }

        impl $signed {
            /// Recomputes the digest, and checks that the proof is about it and made by `key`.
            pub fn verify(&self, key: &$crate::PublicKey) -> Result<(), $crate::Refusal> {
                let (statement, kind) = (&self.$field, stringify!($field));
                $($crate::refusal::require!(
                    statement.$profile_field == $profile,
                    Invalid,
                    "the {kind}'s profile is not {}",
                    $profile
                );)?
                $crate::refusal::require!(
                    $crate::Canonical::reference_digest(&statement.body) == statement.$digest,
                    ProofTargetMismatch,
                    "the {kind}'s fields do not give its digest"
                );
                self.proof.target.check_about(&statement.subject())?;
                self.proof.verify(key)
            }
        }
    };
}

pub(crate) use statement;
