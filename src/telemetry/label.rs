//! Enums whose variants are the values of a metric's label.

use std::marker::PhantomData;

use prometheus::{IntCounter, IntCounterVec};

pub trait Label: Copy + 'static {
    const ALL: &[Self];

    fn label(self) -> &'static str;

    /// The position in [`Self::ALL`].
    fn index(self) -> usize;
}

/// Defines an enum with each variant's label beside it.
macro_rules! labels {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $label:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
        $vis enum $name {
            $($(#[$variant_meta])* #[serde(rename = $label)] $variant,)+
        }

        impl $crate::telemetry::label::Label for $name {
            const ALL: &[Self] = &[$(Self::$variant),+];

            fn label(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)+
                }
            }

            fn index(self) -> usize {
                self as usize
            }
        }
    };
}
pub(super) use labels;

/// A counter for each variant, exported from the start so that a first increase shows.
pub struct Counters<L>(Box<[IntCounter]>, PhantomData<L>);

impl<L: Label> Counters<L> {
    pub(super) fn new(family: IntCounterVec) -> Self {
        let counter = |value: &L| family.with_label_values(&[value.label()]);
        Self(L::ALL.iter().map(counter).collect(), PhantomData)
    }

    pub fn count(&self, value: L) {
        self.0[value.index()].inc();
    }
}
