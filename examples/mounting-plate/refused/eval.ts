// Works out a dimension from a formula in a string.
const formula = "60 / 2";

export default () => ({ height: eval(formula) as number });
