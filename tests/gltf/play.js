// node play.js FILE.glb TIME...: Khronos's verdict, and where three.js puts each vertex at each time.
import { readFileSync } from "node:fs";
import validator from "gltf-validator";
import { AnimationMixer, Texture, Vector3 } from "three";
import { GLTFLoader } from "three/examples/jsm/loaders/GLTFLoader.js";

const [path, ...times] = process.argv.slice(2);
const bytes = new Uint8Array(readFileSync(path));
const { issues } = await validator.validateBytes(bytes);

// Node cannot decode pictures.
const loader = new GLTFLoader().register(() => ({ name: "blank", loadTexture: async () => new Texture() }));
const { scene, animations } = await loader.parseAsync(bytes.buffer, "");
const mesh = scene.getObjectByProperty("isMesh", true);
const mixer = new AnimationMixer(scene);
animations.forEach((clip) => mixer.clipAction(clip).play());
const poses = times.map((time) => {
  mixer.setTime(Number(time));
  scene.updateMatrixWorld(true);
  return Array.from({ length: mesh.geometry.attributes.position.count }, (_, k) =>
    mesh.getVertexPosition(k, new Vector3()).applyMatrix4(mesh.matrixWorld).toArray(),
  );
});
console.log(JSON.stringify({ problems: issues.messages.filter((m) => m.severity < 2), poses }));
