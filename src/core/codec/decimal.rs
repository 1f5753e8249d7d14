//! `numeric` and `money` under each `decimal.handling.mode`.

use std::io::Write;

use super::{Loss, Writer, binary};
use crate::datum::i64_at;
use crate::datum::numeric::{Numeric, Unscaled};
use crate::error::{Fault, Written};
use crate::json;
use crate::options::{BinaryMode, DecimalFormat, DecimalMode, ValueModes};
use crate::schema::{Kind, Schema};

#[derive(Clone, Copy, PartialEq, Eq)]
enum DecimalForm {
    Number,
    String,
    Double,
    /// Connect's `Decimal`: the unscaled value's bytes at a fixed scale.
    Bytes(i32),
    /// Connect's `Decimal`, written as a number.
    SchemaNumber(i32),
    /// Debezium's struct of a scale and bytes.
    VariableScale,
}

pub struct Decimal {
    form: DecimalForm,
    precision: Option<i32>,
    /// The declared scale, or 0.
    scale: i32,
    /// For `money`, which is a count of the currency's smallest unit: that unit's scale.
    money_scale: Option<u8>,
}

impl DecimalForm {
    fn choose(scale: Option<i32>, modes: &ValueModes) -> Self {
        match (modes.decimal, scale) {
            (DecimalMode::Number, _) => Self::Number,
            (DecimalMode::String, _) => Self::String,
            (DecimalMode::Double, _) => Self::Double,
            (DecimalMode::Precise, None) => Self::VariableScale,
            (DecimalMode::Precise, Some(scale)) => match modes.decimal_format {
                DecimalFormat::Base64 => Self::Bytes(scale),
                DecimalFormat::Numeric => Self::SchemaNumber(scale),
            },
        }
    }
}

impl Decimal {
    pub fn numeric(modifier: i32, modes: &ValueModes) -> Self {
        let packed = (modifier >= 4).then(|| modifier - 4);
        // The scale is the low eleven bits, signed.
        let scale = packed.map(|packed| ((packed & 0x7ff) ^ 0x400) - 0x400);
        Self {
            form: DecimalForm::choose(scale, modes),
            precision: packed.map(|packed| packed >> 16),
            scale: scale.unwrap_or(0),
            money_scale: None,
        }
    }

    /// Makes the codec of `money`. `modifier` is the currency's scale.
    pub fn money(modifier: i32, modes: &ValueModes) -> Self {
        let stored = u8::try_from(modifier).unwrap_or(2);
        let scale = modes.money_scale.unwrap_or(stored).into();
        Self {
            form: DecimalForm::choose(Some(scale), modes),
            precision: None,
            scale,
            money_scale: Some(stored),
        }
    }

    #[inline]
    pub fn write(&self, w: &mut Writer, value: &[u8]) -> Written {
        if let Some(stored) = self.money_scale {
            return self.write_money(w, i64_at(value, 0)?, stored.into());
        }
        let (standard, java): (&[u8], &[u8]) = match Numeric::read(value)? {
            Numeric::Finite(number) => {
                return self.write_finite(
                    w,
                    |out| number.write(out),
                    |scale| number.unscaled(scale),
                    || number.least_scale(),
                );
            }
            Numeric::NaN => (b"\"NaN\"", b"\"NAN\""),
            Numeric::Infinity => (b"\"Infinity\"", b"\"POSITIVE_INFINITY\""),
            Numeric::NegativeInfinity => (b"\"-Infinity\"", b"\"NEGATIVE_INFINITY\""),
        };
        match self.form {
            DecimalForm::Number | DecimalForm::Double => w.put(standard),
            DecimalForm::String => w.put(java),
            // A word here would pass for base64 and decode to a number.
            DecimalForm::Bytes(_) | DecimalForm::SchemaNumber(_) | DecimalForm::VariableScale => {
                w.loss = Loss::Number;
                json::null(w.out);
            }
        }
        Ok(())
    }

    /// Writes an amount. Only a Connect decimal has the scale of `money.fraction.digits`.
    fn write_money(&self, w: &mut Writer, units: i64, stored: i32) -> Written {
        let scale = if matches!(self.form, DecimalForm::Bytes(_) | DecimalForm::SchemaNumber(_)) {
            self.scale
        } else {
            stored
        };
        let (units, power) = (i128::from(units), 10i128.pow(scale.abs_diff(stored)));
        let units =
            if scale >= stored { units * power } else { (units + units.signum() * power / 2) / power };
        self.write_finite(w, |out| write_scaled(out, units, scale), |_| Unscaled::Small(units), || 0)
    }

    #[inline]
    fn write_finite(
        &self,
        w: &mut Writer,
        digits: impl Fn(&mut Vec<u8>),
        unscaled: impl Fn(i32) -> Unscaled,
        least_scale: impl Fn() -> i32,
    ) -> Written {
        // A huge number takes a good part of a second, and a row or an array can have any number of them.
        let host = w.host;
        let unscaled = |scale| {
            let number = unscaled(scale);
            if matches!(number, Unscaled::Big(_)) {
                host.allow_cancel();
            }
            number
        };
        match self.form {
            DecimalForm::Number | DecimalForm::SchemaNumber(_) => digits(w.out),
            DecimalForm::String => {
                w.out.push(b'"');
                digits(w.out);
                w.out.push(b'"');
            }
            DecimalForm::Double => {
                let text = &mut w.scratch.bytes;
                text.clear();
                digits(text);
                let double = str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok());
                let vanishes = || text.iter().any(|digit| (b'1'..=b'9').contains(digit));
                let fits = |double: &f64| double.is_finite() && !(*double == 0.0 && vanishes());
                json::float(w.out, double.filter(fits).ok_or(Fault::DecimalRange)?);
            }
            DecimalForm::Bytes(scale) => write_twos_complement(w.out, &unscaled(scale)),
            DecimalForm::VariableScale => {
                let scale = least_scale();
                w.put(b"{\"scale\":");
                json::integer(w.out, scale);
                w.put(b",\"value\":");
                write_twos_complement(w.out, &unscaled(scale));
                w.out.push(b'}');
            }
        }
        Ok(())
    }

    pub fn schema(&self) -> Schema {
        match self.form {
            // The options refuse `number` together with schemas.
            DecimalForm::Number | DecimalForm::Double => Kind::Double.required(),
            DecimalForm::String => Kind::String.required(),
            DecimalForm::Bytes(scale) | DecimalForm::SchemaNumber(scale) => {
                let schema =
                    Kind::Bytes.logical("org.apache.kafka.connect.data.Decimal").parameter("scale", scale);
                match self.precision {
                    Some(precision) => schema.parameter("connect.decimal.precision", precision),
                    None => schema,
                }
            }
            DecimalForm::VariableScale => {
                Kind::of_fields([("scale", Kind::Int32.required()), ("value", Kind::Bytes.required())])
                    .logical("io.debezium.data.VariableScaleDecimal")
                    .doc("Variable scaled decimal")
            }
        }
    }

    pub fn is_money(&self) -> bool {
        self.money_scale.is_some()
    }

    /// Whether NaN and the infinities have no form here.
    pub fn is_finite_only(&self) -> bool {
        self.money_scale.is_none()
            && matches!(
                self.form,
                DecimalForm::Bytes(_) | DecimalForm::SchemaNumber(_) | DecimalForm::VariableScale
            )
    }

    pub fn zero(&self) -> String {
        json::rendered(|out| match self.form {
            DecimalForm::Number | DecimalForm::SchemaNumber(_) => {
                write_scaled(out, 0, self.scale.clamp(0, 18))
            }
            DecimalForm::Double => json::float(out, 0.0),
            DecimalForm::String => json::string(out, &format!("{:.*}", self.scale.max(0) as usize, 0.0)),
            DecimalForm::Bytes(_) => json::string(out, "AA=="),
            DecimalForm::VariableScale => out.extend_from_slice(br#"{"scale":0,"value":"AA=="}"#),
        })
    }
}

fn write_scaled(out: &mut Vec<u8>, units: i128, scale: i32) {
    if units < 0 {
        out.push(b'-');
    }
    let scale = scale.unsigned_abs() as usize;
    // Writing to a vector cannot fail.
    write!(out, "{:01$}", units.unsigned_abs(), scale + 1).unwrap_or_default();
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
}

/// The shortest big-endian two's complement, as Java's `BigInteger.toByteArray` gives it.
fn write_twos_complement(out: &mut Vec<u8>, number: &Unscaled) {
    match number {
        Unscaled::Small(small) => {
            let sign_bits = if *small < 0 { small.leading_ones() } else { small.leading_zeros() };
            binary(out, &small.to_be_bytes()[(sign_bits as usize - 1) / 8..], BinaryMode::Base64);
        }
        Unscaled::Big(big) => binary(out, &big.to_signed_bytes_be(), BinaryMode::Base64),
    }
}
