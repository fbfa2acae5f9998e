//! Limits the properties that a user's backend reports to those that its device really has.
//!
//! `Backend` is a safe trait, so a wrapper around a built-in backend may report any name and any properties. Memory
//! safety depends on some properties. Those are checked against the open context, whose traits are unsafe to implement.

use gpu_core::Properties;

/// Removes from `claimed` every capability that exceeds `actual`. A wrapper may still claim less than the device has.
pub(crate) fn restrict(claimed: &mut Properties, actual: &Properties) {
    claimed.has_mapped_memory &= actual.has_mapped_memory;
    claimed.has_managed_memory &= actual.has_managed_memory;
    claimed.can_register &= actual.can_register;
    claimed.takes_advice &= actual.takes_advice;
    claimed.has_globals &= actual.has_globals;
    claimed.can_pause &= actual.can_pause;
    claimed.maps_managed_memory |= actual.maps_managed_memory;
    claimed.max_fill_pattern = claimed.max_fill_pattern.min(actual.max_fill_pattern);
    let alignment = claimed.argument_alignment.and_then(usize::checked_next_power_of_two);
    claimed.argument_alignment = alignment.max(actual.argument_alignment);

    claimed.max_group_size = claimed.max_group_size.min(actual.max_group_size);
    claimed.max_axis_items = claimed.max_axis_items.into_iter().chain(actual.max_axis_items).min();
    for axis in 0..3 {
        claimed.max_group_dims[axis] =
            claimed.max_group_dims[axis].min(actual.max_group_dims[axis]);
        claimed.max_grid_dims[axis] = claimed.max_grid_dims[axis].min(actual.max_grid_dims[axis]);
    }
}
