/* The [wallet] table, and a tool's `spend`. */
#include "base/text.h"
#include "model/policy/policy.h"

static bool read_amount(yyjson_val *table, const char *key, uint64_t *amount, struct buffer *where, struct error *error)
{
    yyjson_val *value = yyjson_obj_get(table, key);
    struct slice word = json_word(value);
    const char *fault = value ? money_parse(word, amount) : NULL;
    if (yyjson_is_raw(value) && !text_is_made_of(word, "-"))
        fault = "is a float, which cannot hold money exactly";
    if (!fault)
        return true;
    fail(error, ERROR_INVALID_REQUEST, "%s %s", key, fault);
    error_set_hint(error, "write it in quotes, with no currency sign: %s = \"5.00\"", key);
    return policy_blame(where, slice_of(key));
}

static bool read_name(yyjson_val *table, const char *key, struct slice *name, struct buffer *where, struct error *error)
{
    yyjson_val *value = yyjson_obj_get(table, key);
    if (!value)
        return true;
    *name = json_text(value);
    return (text_is_made_of(*name, "_-. ") && name->length <= 100) ||
           fail(error, ERROR_INVALID_REQUEST, "%s must be up to 100 letters, digits, spaces, _, - and .", key) ||
           policy_blame(where, slice_of(key));
}

static bool is_list_of_names(yyjson_val *list)
{
    yyjson_arr_iter items = yyjson_arr_iter_with(list);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));)
        if (json_text(item).length == 0)
            return false;
    return yyjson_is_arr(list);
}

bool policy_read_wallet(struct wallet *wallet, yyjson_val *table, struct buffer *where, struct error *error)
{
    *wallet = (struct wallet){
        slice_of("default"), slice_of("USD"), NO_CAP, NO_CAP, NO_CAP, yyjson_obj_get(table, "merchants")};
    if (!policy_check_keys(table, "name currency max_per_tx daily_cap merchants ask_above", where, error))
        return false;
    if (wallet->merchants && !is_list_of_names(wallet->merchants))
        return fail(error, ERROR_INVALID_REQUEST, "merchants must be an array of names, such as [\"acme\"]") ||
               policy_blame(where, slice_of("merchants"));
    return read_name(table, "name", &wallet->name, where, error) &&
           read_name(table, "currency", &wallet->currency, where, error) &&
           read_amount(table, "max_per_tx", &wallet->max_per_tx, where, error) &&
           read_amount(table, "daily_cap", &wallet->daily_cap, where, error) &&
           read_amount(table, "ask_above", &wallet->ask_above, where, error);
}

bool policy_read_spend(struct spend *spend, yyjson_val *table, const struct wallet *wallet, struct buffer *where,
                       struct error *error)
{
    struct slice amount = {0};
    struct slice merchant = {0};
    if (!policy_check_keys(table, "amount merchant cost", where, error) ||
        !read_name(table, "amount", &amount, where, error) || !read_name(table, "merchant", &merchant, where, error) ||
        !read_amount(table, "cost", &spend->cost, where, error))
        return false;
    if (amount.length ? yyjson_obj_get(table, "cost") != NULL : spend->cost == 0) {
        fail(error, ERROR_INVALID_REQUEST, "spend needs either amount or a cost above zero");
        return with_hint(error, "write spend = { amount = \"ARGUMENT\" }, or spend = { cost = \"0.02\" }");
    }
    if (wallet->name.length == 0) {
        fail(error, ERROR_INVALID_REQUEST, "a tool spends, but the policy has no wallet");
        return with_hint(error, "add a [wallet] table with a daily_cap");
    }
    if (wallet->merchants && amount.length && !merchant.length) {
        fail(error, ERROR_INVALID_REQUEST,
             "the wallet lists merchants, but spend does not say which argument names one");
        return with_hint(error, "add merchant = \"ARGUMENT\" to spend");
    }
    buffer_append(&spend->amount, amount);
    buffer_append(&spend->merchant, merchant);
    return !(spend->amount.failed || spend->merchant.failed) || fail_no_memory(error);
}

bool wallet_lists(const struct wallet *wallet, struct slice merchant)
{
    return !wallet->merchants || json_has_text(wallet->merchants, merchant);
}
