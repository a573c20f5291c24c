// The TypeScript SDK.
import { Sandbox } from "cloche";

const box = await Sandbox.open({ language: "javascript", tools: { price: ({ item }) => ({ tea: 3 })[item] } });
await box.run("const total = 14 * await callTool('price', { item: 'tea' })");
console.log((await box.run("total")).result);
await box.close();
